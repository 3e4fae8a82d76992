"""The `vendor` hop: what convert.sh gives to Qualcomm's converter, read back from disk and simulated."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from export_sdk.errors import InputError
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import Mark, numbered_as_in_bundle
from export_sdk.records import Hop, Part
from export_sdk.runners.overridden import OverriddenRunner, Stage

VENDOR_HOP = "vendor"


def vendor_hop(examiner: Examiner, stages: Sequence[Stage], judged: Sequence[int], mark: Mark) -> Hop:
    started = time.perf_counter()
    try:
        with OverriddenRunner(stages) as runner:
            hop = numbered_as_in_bundle(examiner.subset(judged).hop(VENDOR_HOP, runner, mark), judged)
    except InputError as error:
        return Hop(VENDOR_HOP, "failed", error.cause.removesuffix("."))
    return replace(hop, seconds=time.perf_counter() - started)


def part_stages(parts: Sequence[Part], locate: Callable[[str], Path], joins_prelu: bool) -> list[Stage]:
    """`locate` finds a file by its name in the bundle."""
    stages = []
    for part in parts:
        overrides = locate(part.overrides) if part.overrides else None
        graph = locate(part.quantised_pb or part.pb or "")
        stages.append(Stage(graph, overrides, part.inputs, part.outputs, joins_prelu))
    return stages
