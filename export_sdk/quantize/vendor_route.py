"""What convert.sh gives to Qualcomm's own converter."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from export_sdk.bundle import layout
from export_sdk.parity.examiner import Examiner
from export_sdk.quantize.fitting import Methods
from export_sdk.quantize.overrides import build_overrides
from export_sdk.quantize.tuner import Tuned, Tuner
from export_sdk.records import Finding


@dataclass(frozen=True)
class VendorRoute:
    """The overrides, what they reach by themselves in simulation, and a warning if only they miss the budget."""

    overrides: dict[str, Any]
    sqnr_db: float
    findings: Sequence[Finding] = ()


def vendor_route(tuner: Tuner, tuned: Tuned, examiner: Examiner, judged: Sequence[int], workspace: Path) -> VendorRoute:
    plain = Methods(ranges=tuned.selection.methods.ranges)
    recipe = tuned.recipe if tuned.selection.methods == plain else tuner.fit(plain)
    overrides = build_overrides(tuner.network, recipe, tuned.plan, examiner.model.graph)
    theirs, ours = tuner.score([recipe], tuned.plan), tuner.score([tuned.recipe], tuned.plan)
    if theirs.slack >= 0 or ours.slack < 0:
        return VendorRoute(overrides, round(theirs.sqnr_db, 2))
    message = (
        f"convert.sh starts from model.pb, which is neither equalised nor re-rounded. With {layout.OVERRIDES} alone, "
        f"the simulation gives {theirs.sqnr_db:.1f} dB, against {ours.sqnr_db:.1f} dB for model.dlc, "
        "and misses the budget."
    )
    fix = "Use model.dlc, or judge that DLC with `verify --results`."
    return VendorRoute(overrides, round(theirs.sqnr_db, 2), [Finding("warning", None, message, fix)])
