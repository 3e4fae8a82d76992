"""The releases of Qualcomm's SDK at which its tools changed, from the manuals of 1.17, 1.42, 1.59, 2.5, 2.25 and later.

Where no manual marks the change itself, the bound is the nearest release whose manual has the flag.
"""

import re
import unicodedata

from export_sdk.errors import InputError

Release = tuple[int, int]

BATCH_IN_DIMS = (1, 16)
INPUT_NETWORK = (1, 32)
UNSIGNED_DOMAIN = (1, 38)
NO_UNCONSUMED_FLAG = (1, 46)
OVERRIDES_AND_DTYPES = (1, 59)
WIDTHS = (1, 59)
SECOND_GENERATION = (2, 0)
AXIS_QUANT = (2, 1)
KEEPS_OUTPUTS = (2, 18)
QAIRT = (2, 21)
# The spellings of today: --act_bitwidth, --float_bitwidth, --use_per_channel_quantization, --htp_archs.
LONG_FLAGS = (2, 25)
FP16_BY_DEFAULT = (2, 35)
TARGET_BACKEND = (2, 37)
SOURCE_MODEL_INPUT_SHAPE = (2, 43)

# The earliest release that is known to have the libraries of each Hexagon.
HEXAGONS = {68: (1, 45), 69: (1, 59), 73: (2, 0), 75: (2, 16), 79: (2, 29), 81: (2, 40)}


def spelt(release: Release) -> str:
    return "{}.{}".format(*release)


def parse_release(sdk: str) -> Release:
    """(2, 25) from "2.25", and from what the SDK calls itself: "v2.25.0.240728", "snpe-1.42.2.5"."""
    typed = unicodedata.normalize("NFKC", sdk).strip().lower()
    match = re.fullmatch(r"(?:snpe|qairt|qnn)?[ /_-]*v?([12])[.,]([0-9]{1,3})(?:[._][0-9]+)*", typed)
    if match is None:
        cause = f"--sdk {sdk!r} is not a release of Qualcomm's SDK."
        raise InputError(cause, "Give 1.x or 2.x as the SDK's folder shows it, such as 1.42 or 2.25.")
    return int(match[1]), int(match[2])
