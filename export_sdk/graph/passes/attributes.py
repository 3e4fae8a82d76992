"""Attributes that older TensorFlow does not know go, where they have their default value.

    MaxPool(explicit_paddings=[])   becomes   MaxPool

`old_ops.json` has the attributes of each op in TensorFlow 1.15, which `scripts/list_old_ops.py` reads from that
release's registry. Those that 1.6 lacks are marked with a plus.
"""

import json
from functools import cache
from importlib import resources

from export_sdk.errors import listed
from export_sdk.graph.ir import Graph, Node, from_attr
from export_sdk.graph.passes.base import Context, Rewrite
from export_sdk.graph.signatures import default_attrs
from export_sdk.records import Finding

_ONLY_FOR_TRAINING = ("exponential_avg_factor", "grad_a", "grad_b", "grad_x", "grad_y")


@cache
def _old_ops() -> dict[str, list[str]]:
    table = json.loads(resources.files(__package__).joinpath("old_ops.json").read_text(encoding="utf-8"))
    return {op: attrs.split() for op, attrs in table.items()}


@cache
def _newer_defaults(op: str) -> dict[str, object]:
    old = _old_ops().get(op, [])
    return {key: from_attr(default) for key, default in default_attrs(op).items() if key not in old}


def drop_newer_attributes(graph: Graph, context: Context) -> Rewrite:
    changed = [node.with_attrs(**dict.fromkeys(idle)) for node in graph if (idle := _idle_attributes(node))]
    return Rewrite(graph.with_nodes([*graph, *changed]), [node.name for node in changed])


def _idle_attributes(node: Node) -> list[str]:
    defaults = _newer_defaults(node.op)
    newer = [key for key in node.attrs if key in defaults]
    return [key for key in newer if key in _ONLY_FOR_TRAINING or node.attr(key) == defaults[key]]


def too_new(graph: Graph) -> list[Finding]:
    """What TensorFlow 1.15 cannot load, one finding for each op or attribute."""
    groups: dict[str, list[str]] = {}
    for node in graph:
        known = _old_ops().get(node.op)
        unknown = [key for key in node.attrs if known is not None and key not in known and f"+{key}" not in known]
        if known is None or unknown:
            what = f"the attribute {listed(unknown)} of {node.op}" if unknown else f"the op {node.op}"
            groups.setdefault(what, []).append(node.name)
    findings = []
    for what, nodes in groups.items():
        message = f"TensorFlow 1.15 does not have {what}, and there is no older form of it."
        fix = "Run the vendor's converter with TensorFlow 2.10.1, or build this layer from older ops."
        findings.append(Finding("warning", nodes[0], message, fix, "the op registry of TensorFlow 1.15", tuple(nodes)))
    return findings
