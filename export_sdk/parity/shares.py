"""Shares of values that agree, with an interval that says how sure they are."""

import math

from export_sdk.parity.metrics import MAX_DB
from export_sdk.records import Share

_Z_95 = 1.96
# Among this many values, a single miss can be a tie that no arithmetic would keep.
_ONE_MISS_IN = 20


def share(hits: int, total: int, z: float = _Z_95) -> Share:
    """With Wilson's score interval, which holds for few values and near 100% too."""
    if not total:
        return Share(0, 0, 0.0, 1.0)
    centre = (hits + z**2 / 2) / (total + z**2)
    radius = z * math.sqrt(hits * (total - hits) / total + z**2 / 4) / (total + z**2)
    return Share(hits, total, max(centre - radius, 0.0), min(centre + radius, 1.0))


def share_slack_db(found: Share, least: float) -> float:
    """How much more noise the share could take. Misses grow about in step with the noise's amplitude."""
    misses = found.total - found.hits
    if not misses:
        return MAX_DB
    allowed = round((1 - least) * found.total, 6)
    if least < 1 and found.total >= _ONE_MISS_IN:
        allowed = max(allowed, 1)
    return 20 * math.log10(max(allowed, 0.1) / misses)


def share_text(found: Share) -> str:
    return f"{found.hits:,} of {found.total:,} ({found.fraction:.1%}; {interval_text(found)})"


def interval_text(found: Share) -> str:
    return f"95% interval {found.low:.1%} to {found.high:.1%}"
