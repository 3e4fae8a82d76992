"""Finds the arithmetic by which state is carried from call to call.

    state' = gate * state + news

In 8 bits, a change of less than half a step is lost anew in every call, so slow state never moves. A trial of one call
cannot see that.
"""

from collections.abc import Mapping

from export_sdk.graph.ir import reachable, with_port
from export_sdk.quantize.network import Layer, Network

_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Clip", "Relu", "Where", "Sigmoid", "HardSigmoid", "Tanh")
# Several states may travel in one tensor.
_STEPS = (*_ELEMENTWISE, "Concat")


def feedback_layers(network: Network, state: Mapping[str, str]) -> set[str]:
    """Where only elementwise steps lead from an input of state to its output: those steps, with their gates."""

    def sources(layer: Layer) -> list[Layer]:
        return [network.producer[name] for name in layer.inputs] if layer.op in _STEPS else []

    def readers(layer: Layer) -> list[Layer]:
        return [reader for name in layer.outputs for reader in network.readers[name] if reader.op in _STEPS]

    found = set()
    for pair in state.items():
        first, last = (network.producer.get(network.owner.get(with_port(name), "")) for name in pair)
        if first is None or last is None:
            continue
        before = reachable([last], sources)
        # A buffer that is only shifted along loses nothing anew.
        if any(layer.op in _ELEMENTWISE for layer in before & reachable([first], readers)):
            found |= {layer.name for layer in before if layer.op in _STEPS or layer is first}
    return found
