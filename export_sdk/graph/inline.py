"""Replaces function calls, If and While by their bodies, so that every analysis sees one flat graph.

If becomes Switch and Merge, and While becomes a frame of Enter, Merge, Switch, NextIteration and Exit: the forms
that TensorFlow itself runs them in, and the only ones that TensorFlow 1 knows well.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tensorboard.compat.proto.attr_value_pb2 import AttrValue

from export_sdk import limits
from export_sdk.errors import InputError
from export_sdk.graph import protos
from export_sdk.graph.ir import Graph, Node, make_node, tensor_name, type_attr
from export_sdk.graph.signatures import OpDefs, output_dtypes, registered_op
from export_sdk.graph.tensors import dtype_name

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_IFS = ("If", "StatelessIf")
_WHILES = ("While", "StatelessWhile")
# Older SavedModels do not carry the definitions of their functions' ops. These outputs have the same port in every op
# but the exceptions, which spares `inspect` the import of TensorFlow.
USUAL_PORTS = {
    **dict.fromkeys(["output", "y", "z", "product", "activations", "softmax", "value", "item", "tensor", "tensors"], 0),
    **{"filename": 0, "handle": 0, "output_handle": 0, "batch_mean": 1, "batch_variance": 2},
}
UNUSUAL_OPS = ("ReaderRead", "ReaderReadV2", "TensorListPopBack")
_DAMAGED = "The file is damaged: write the model again from its source."


def inline_functions(graph: Graph, op_defs: OpDefs = registered_op) -> tuple[Graph, dict[str, str]]:
    """The flat graph, and the new names of the calls' outputs past port 0."""
    if not graph.functions:
        return graph, {}
    inliner = _Inliner(graph, op_defs)
    try:
        return inliner.run()
    except (KeyError, IndexError, ValueError, TypeError) as error:
        raise InputError(f"A function in the graph does not fit its call ({error!r}).", _DAMAGED) from error


class _Inliner:
    def __init__(self, graph: Graph, op_defs: OpDefs) -> None:
        self._graph = graph.copy()
        self._op_defs = op_defs
        self._moved: dict[str, str] = {}
        self._pending = [(node.name, 0) for node in graph if self._is_call(node)]
        self._depth = 0

    def _is_call(self, node: Node) -> bool:
        return node.op in (*_CALLS, *_IFS, *_WHILES) or node.op in self._graph.functions

    def run(self) -> tuple[Graph, dict[str, str]]:
        while self._pending:
            name, self._depth = self._pending.pop()
            if self._depth > limits.NESTING or len(self._graph) > limits.NODES:
                limit = f"more than {limits.NESTING} deep or past {limits.NODES:,} nodes"
                cause = f"The functions of the graph nest {limit}."
                raise InputError(cause, "A function that calls itself cannot be exported.")
            call = self._graph[name]
            if call.op in _WHILES:
                self._finish(call, self._loop(call), ())
            elif call.op in _IFS:
                self._finish(call, self._branches(call), ())
            else:
                function = self._graph.functions[call.attr("f", call.op)]
                results, effects = self._body(call.name, function, call.inputs, call.controls, call.attrs)
                self._finish(call, results, (*effects, *call.controls))
        self._graph.rewire(self._moved)
        return Graph(self._graph, producer=self._graph.producer), self._moved

    def _finish(self, call: Node, results: Sequence[tuple[str, str]], controls: tuple[str, ...]) -> None:
        self._graph.put(Node(call.name, "NoOp", controls=controls))
        shapes = call.attrs["_output_shapes"].list.shape if "_output_shapes" in call.attrs else ()
        for port, (tensor, dtype) in enumerate(results):
            name = self._graph.free_name(f"{call.name}/output_{port}") if port else call.name
            hint = AttrValue(list={"shape": [shapes[port]]}) if port < len(shapes) else None
            self._graph.put(make_node(name, "Identity", [tensor], controls, T=type_attr(dtype), _output_shapes=hint))
            if port:
                self._moved[tensor_name(call.name, port)] = name

    def _body(
        self, scope: str, function: Any, arguments: Sequence[str], pivots: tuple[str, ...], bound: Mapping[str, Any]
    ) -> tuple[list[tuple[str, str]], tuple[str, ...]]:
        """Copy a function's nodes in. Returns its results with their dtypes, and the nodes that it runs for effect."""
        given = dict(zip((argument.name for argument in function.signature.input_arg), arguments, strict=True))
        inner = {proto.name: protos.node_from_proto(proto) for proto in function.node_def}
        names = {name: self._graph.add(f"{scope}/{name}", "NoOp") for name in inner}

        def tensor(reference: str) -> str:
            if reference in given:
                return given[reference]
            name, argument, index = reference.split(":")
            return tensor_name(names[name], self._first_port(inner[name], argument) + int(index))

        for proto in function.node_def:
            node = inner[proto.name]
            references = [reference for reference in proto.input if not reference.startswith("^")]
            controls = tuple(names[name] for name in node.controls if name in names)
            if self._is_call(node) or all(reference in given for reference in references):
                controls += pivots
            attrs = {key: bound[attr.placeholder] if attr.placeholder else attr for key, attr in node.attrs.items()}
            inputs = tuple(map(tensor, references))
            self._graph.put(node.but(name=names[node.name], inputs=inputs, controls=controls, attrs=attrs))
            if self._is_call(node):
                self._pending.append((names[node.name], self._depth + 1))
        results = [
            (tensor(function.ret[result.name]), dtype_name(result.type or bound[result.type_attr].type))
            for result in function.signature.output_arg
        ]
        return results, tuple(names[name] for name in sorted(function.control_ret.values()))

    def _first_port(self, node: Node, argument: str) -> int:
        if node.op in self._graph.functions:
            return [result.name for result in self._graph.functions[node.op].signature.output_arg].index(argument)
        if argument in USUAL_PORTS and node.op not in UNUSUAL_OPS:
            return USUAL_PORTS[argument]
        # An unknown op is refused later, if the outputs need it.
        definition = self._op_defs(node.op)
        return [name for name, _ in output_dtypes(node, definition)].index(argument) if definition else 0

    def _guarded(self, scope: str, function: Any, arguments: Sequence[str], pivot: str) -> list[tuple[str, str]]:
        """A body whose results exist only while the pivot is live."""
        results, effects = self._body(scope, function, arguments, (pivot,), {})
        guard = partial(self._graph.add, f"{scope}/result", "Identity", controls=(pivot, *effects))
        return [(guard([tensor], T=type_attr(dtype)), dtype) for tensor, dtype in results]

    def _branches(self, call: Node) -> list[tuple[str, str]]:
        add, boolean = self._graph.add, type_attr("bool")
        condition = call.inputs[0]
        if call.attr("Tcond") != "bool":
            condition = add(f"{call.name}/cast", "Cast", [condition], SrcT=call.attrs["Tcond"], DstT=boolean)
        gate = add(f"{call.name}/gate", "Switch", [condition, condition], controls=call.controls, T=boolean)
        switches = [
            add(f"{call.name}/switch", "Switch", [tensor, condition], T=type_attr(dtype))
            for tensor, dtype in zip(call.inputs[1:], call.attr("Tin", []), strict=True)
        ]
        sides = []
        for port, side in enumerate(("else", "then")):
            pivot = add(f"{call.name}/{side}_pivot", "Identity", [tensor_name(gate, port)], T=boolean)
            function = self._graph.functions[call.attr(f"{side}_branch")]
            arguments = [tensor_name(switch, port) for switch in switches]
            sides.append(self._guarded(f"{call.name}/{side}", function, arguments, pivot))
        return [
            (add(f"{call.name}/merge", "Merge", [otherwise, then], T=type_attr(dtype), N=2), dtype)
            for (otherwise, dtype), (then, _) in zip(*sides, strict=True)
        ]

    def _loop(self, call: Node) -> list[tuple[str, str]]:
        add, dtypes = self._graph.add, call.attr("T")
        condition, body = (self._graph.functions[call.attr(key)] for key in ("cond", "body"))
        # Weights enter as loop constants, which keeps the way from a variable to its readers plain.
        varying = [index for index in range(len(dtypes)) if not _passes_through(body, index)] or [0]
        kinds = [type_attr(dtype) for dtype in dtypes]
        current = []
        for index, tensor in enumerate(call.inputs):
            frame = {"frame_name": call.name, "is_constant": index not in varying, "parallel_iterations": 1}
            entered = add(f"{call.name}/enter", "Enter", [tensor], controls=call.controls, T=kinds[index], **frame)
            merged = index in varying and add(f"{call.name}/merge", "Merge", [entered], T=kinds[index], N=2)
            current.append(merged or entered)
        ((keep_going, _),) = self._guarded(f"{call.name}/cond", condition, current, current[varying[0]])
        loop_cond = add(f"{call.name}/LoopCond", "LoopCond", [keep_going])
        arguments, results = list(current), list(call.inputs)
        for index in varying:
            switch = add(f"{call.name}/switch", "Switch", [current[index], loop_cond], T=kinds[index])
            arguments[index] = add(f"{call.name}/value", "Identity", [f"{switch}:1"], T=kinds[index])
            results[index] = add(f"{call.name}/exit", "Exit", [switch], T=kinds[index])
        following = self._guarded(f"{call.name}/body", body, arguments, arguments[varying[0]])
        for index in varying:
            again = add(f"{call.name}/next", "NextIteration", [following[index][0]], T=kinds[index])
            merge = self._graph[current[index]]
            self._graph.put(merge.but(inputs=(*merge.inputs, again)))
        return list(zip(results, dtypes, strict=True))


def _passes_through(function: Any, index: int) -> bool:
    """Whether the function's result at this position is its argument at the same position."""
    copies = {f"{node.name}:output:0": node.input[0] for node in function.node_def if node.op == "Identity"}
    reference = function.ret[function.signature.output_arg[index].name]
    while reference in copies:
        reference = copies.pop(reference)
    return reference == function.signature.input_arg[index].name
