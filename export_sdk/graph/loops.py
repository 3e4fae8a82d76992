"""Where each node lies among a graph's while loops and the branches of its conditions.

A loop is a frame that Enter nodes lead into and Exit nodes out of. A branch runs from a Switch to a Merge.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node


@dataclass(frozen=True)
class Nesting:
    """The place of a node's results: the frames around them, outermost first, and the number of branches."""

    frames: tuple[str, ...] = ()
    branches: int = 0


@dataclass(frozen=True)
class Loop:
    """A while loop. Its `members` include its Enter and Exit nodes, and the loops within it."""

    frame: str
    outer_frames: tuple[str, ...]
    members: tuple[Node, ...]


def has_loop(graph: Graph) -> bool:
    return any(node.op in ops.ENTERS for node in graph)


def is_back_edge(graph: Graph, tensor: str) -> bool:
    return graph[tensor].op.endswith("NextIteration")


def is_loop_head(graph: Graph, node: Node) -> bool:
    return node.op in ops.MERGES and any(is_back_edge(graph, tensor) for tensor in node.inputs)


def find_nesting(graph: Graph, given: Collection[str] = ()) -> dict[str, Nesting]:
    """Only the nodes that lie in a loop or a branch. Those in `given` are fed, and lie in neither."""
    nesting: dict[str, Nesting] = {}
    if not any(node.op in ops.ENTERS or node.op in ops.SWITCHES for node in graph):
        return nesting
    for node in graph.ordered():
        before = [nesting[name] for name in node.predecessors if name in nesting]
        frames = max((place.frames for place in before), key=len, default=())
        branches = max((place.branches for place in before), default=0)
        if node.op in ops.ENTERS:
            frames = (*frames, node.attr("frame_name", node.name))
        elif node.op in ops.EXITS:
            frames = frames[:-1]
        elif node.op in ops.SWITCHES and graph[node.inputs[-1]].op != "LoopCond":
            branches += 1
        elif node.op in ops.MERGES and not is_loop_head(graph, node):
            branches = max(0, branches - 1)
        if (frames or branches) and node.name not in given:
            nesting[node.name] = Nesting(frames, branches)
    return nesting


def find_loops(graph: Graph) -> list[Loop]:
    nesting = find_nesting(graph)
    members = defaultdict(list)
    for node in graph:
        inside = node.predecessors[0] if node.op in ops.EXITS else node.name
        frames = nesting.get(inside, Nesting()).frames
        for depth, frame in enumerate(frames):
            members[frame, frames[:depth]].append(node)
    return [Loop(frame, outer_frames, tuple(nodes)) for (frame, outer_frames), nodes in members.items()]
