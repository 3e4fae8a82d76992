"""A --const is fed from outside, so one that replaces a tensor of a while loop must enter the loop's frames."""

from collections.abc import Mapping

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, node_of
from export_sdk.graph.loops import find_nesting, has_loop


def enter_loops(graph: Graph, whole: Graph, constants: Mapping[str, str]) -> None:
    """Edits the cut `graph`. `constants` gives, for each of its nodes, the tensor of `whole` that it replaces."""
    if not constants or not has_loop(graph):
        return
    nesting = find_nesting(whole)
    doors = {node.attr("frame_name"): node for node in graph if node.op in ops.ENTERS}
    for name, tensor in constants.items():
        place = nesting.get(node_of(tensor))
        if name not in graph or not place or not place.frames or not doors.keys() >= set(place.frames):
            continue
        inner, entries = name, []
        for depth, frame in enumerate(place.frames):
            entry = doors[frame].but(name=graph.free_name(f"{name}/enter{depth}"), op="Enter", inputs=(inner,))
            entries.append(entry.but(controls=()).with_attrs(T=graph[name].attrs["dtype"], is_constant=True))
            inner = entry.name
        graph.rewire({name: inner})
        for entry in entries:
            graph.put(entry)
