"""Whether the ranges that a model was trained with cover it, so that it needs no calibration."""

from export_sdk.graph.inference import InferenceGraph
from export_sdk.lowering.links import source_node
from export_sdk.lowering.lower import lower
from export_sdk.quantize.loading import load_network
from export_sdk.quantize.neighbours import implied_ranges
from export_sdk.quantize.network import Network


def is_covered(model: InferenceGraph) -> bool:
    """Whether the model can be quantised without samples. Raises NodesRefused if it has no ONNX form."""
    network = load_network(lower(model), model)
    return bool(network.trained) and not uncovered_nodes(network)


def uncovered_nodes(network: Network) -> list[str]:
    """The nodes of model.pb whose results have no trained range, and none that follows from their neighbours'."""
    known = implied_ranges(network)
    return list(dict.fromkeys(source_node(layer.name) for name, layer in network.producer.items() if name not in known))
