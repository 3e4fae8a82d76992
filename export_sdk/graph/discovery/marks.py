"""How far a graph's author singled out a tensor. A mark only ever backs up a candidate that the structure gives."""

import re
from enum import IntEnum

from export_sdk.graph.ir import Node

_OUTPUT_WORDS = re.compile(r"logit|output|(?<![a-z])out(?![a-z])|pred(?!_id)|prob|score|result|embedding|y_?hat")
# What TensorFlow's own functions call their last op, where that is not the op's type.
_LIBRARY_NAMES = frozenset(
    {"truediv", "div", "mod", "clipbyvalue", "l2normalize", "norm", "stack", "unstack", "flatten", "dropout", "value"}
    | {"convolution", "conv1d", "depthwise", "separableconv2d", "atrousconv2d", "conv2dtranspose", "tensordot"}
    | {"matmul", "embeddinglookup", "xwplusb", "tofloat", "todouble", "toint32", "toint64", "saturatecast", "where"}
    | {"convertimage", "controldependency", "logisticloss", "xentropy", "mean", "variance", "logsigmoid", "resize"}
    | {"leakyrelu", "reducelogsumexp", "cond", "switcht", "switchf", "batchnorm", "pixelshuffle"}
)


class Mark(IntEnum):
    """A name that TensorFlow made up, one that the author gave, or one that says "output" (or a collection)."""

    NONE = 0
    NAMED = 1
    OUTPUT = 2


def mark_of(node: Node) -> Mark:
    name = re.sub(r"(_\d+)+$", "", node.name.rpartition("/")[2]).lower()
    letters = name.replace("_", "")
    if node.op.lower().startswith(letters) or letters in _LIBRARY_NAMES:
        return Mark.NONE
    return Mark.OUTPUT if _OUTPUT_WORDS.search(name) else Mark.NAMED
