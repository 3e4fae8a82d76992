"""How far a graph's author singled out a tensor. A mark only ever backs up a candidate that the structure gives."""

import re
from enum import IntEnum

from export_sdk.graph.ir import Graph, Node

_OUTPUT_WORDS = re.compile(r"logit|output|(?<![a-z])out(?![a-z])|pred(?!_id)|prob|score|result|embedding|latent|y_?hat")
# What TensorFlow's own functions call their last op, where that is not the op's type.
_LIBRARY_NAMES = frozenset(
    {"truediv", "div", "mod", "clipbyvalue", "l2normalize", "norm", "stack", "unstack", "flatten", "dropout", "value"}
    | {"convolution", "conv1d", "depthwise", "separableconv2d", "atrousconv2d", "conv2dtranspose", "tensordot"}
    | {"matmul", "embeddinglookup", "xwplusb", "tofloat", "todouble", "toint32", "toint64", "saturatecast", "where"}
    | {"convertimage", "controldependency", "logisticloss", "xentropy", "mean", "variance", "logsigmoid", "resize"}
    | {"leakyrelu", "reducelogsumexp", "cond", "switcht", "switchf", "batchnorm", "while", "partitionedcall"}
    | {"statefulpartitionedcall"}
)


class Mark(IntEnum):
    """A name that TensorFlow made up, one that the author gave, or one that says "output" (or a collection)."""

    NONE = 0
    NAMED = 1
    OUTPUT = 2


def is_call_port(graph: Graph, node: Node) -> bool:
    """Whether inlining made this node, for a further result of a function, an If or a While."""
    port = re.fullmatch(r"(.+)/output_\d+", node.name)
    return port is not None and node.op == "Identity" and port[1] in graph


def mark_of(graph: Graph, node: Node) -> Mark:
    name = re.sub(r"(_\d+)+$", "", node.name.rpartition("/")[2]).lower()
    letters = name.replace("_", "")
    if node.op.lower().startswith(letters) or letters in _LIBRARY_NAMES or is_call_port(graph, node):
        return Mark.NONE
    return Mark.OUTPUT if _OUTPUT_WORDS.search(name) else Mark.NAMED
