"""Work that belongs in the app, before or after the network: decoding, parsing, queues."""

import re
from collections.abc import Sequence

from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node
from export_sdk.qualcomm.findings.grouping import MANUAL, grouped
from export_sdk.qualcomm.findings.tensors import NO_SUCH_TYPE
from export_sdk.records import Finding

_IN_THE_APP = {
    "Audio decoding and features": re.compile(r"(De|En)codeWav|AudioSpectrogram|Mfcc|AudioMicrofrontend"),
    "Image decoding": re.compile(r"(De|En)code(AndCrop)?(Jpeg|Png|Gif|Bmp|Image|WebP)"),
    "Parsing and text": re.compile(r"Parse\w+|Decode(Raw|PaddedRaw|CSV|Base64)|String\w+|AsString|\w*Regex\w+"),
    "Lookup tables": re.compile(r"\w*(Hash|Lookup)Table\w*"),
    "Input pipelines": re.compile(r"\w*(Iterator|Queue|Dataset)\w*"),
}
_FAMILIES = _IN_THE_APP | {
    "Fourier transforms and complex numbers": re.compile(r"I?R?FFT(\dD)?|Complex(Abs)?|Real|Imag|Angle|Conj"),
}


def belongs_in_app(model: InferenceGraph, node: Node) -> bool:
    """Whether neither the NPU nor a plain ONNX op on the host can do this."""
    kinds = (model.types.get(tensor) for tensor in (node.name, *node.inputs))
    has_text = any(kind and kind.dtype == "string" for kind in kinds)
    return has_text or any(pattern.fullmatch(node.op) for pattern in _IN_THE_APP.values())


def host_op_findings(model: InferenceGraph, nodes: Sequence[Node]) -> list[Finding]:
    """One for each family. The manual's silence alone is a warning; a type that no DLC holds makes it a blocker."""
    findings = []
    ops = {node.op for node in nodes}
    for family, pattern in _FAMILIES.items():
        matching = set(filter(pattern.fullmatch, ops))
        members = [node for node in nodes if node.op in matching]
        tensors = [tensor for node in members for tensor in (node.name, *node.inputs)]
        types = sorted({model.types[name].dtype for name in tensors if name in model.types} & NO_SUCH_TYPE)
        reason = f"{family} ({', '.join(dict.fromkeys(node.op for node in members))}) "
        if types:
            reason += f"cannot be converted, as a DLC has no {types[0]} tensors"
        else:
            reason += "may not convert, as the manual does not list such ops"
        # The string input that only these ops read is part of the same fault.
        feeding = [e.name for e in model.inputs if e.dtype in NO_SUCH_TYPE and e.name in tensors]
        fix = "Do this work in the app, and cut it off with --input or --output."
        names = [*(node.name for node in members), *feeding]
        findings += grouped("blocker" if types else "warning", names, reason, fix, MANUAL)
    return findings
