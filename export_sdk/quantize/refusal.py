"""The refusal to quantise without samples. It imports nothing slow, so that it can come before a model is read."""

from collections.abc import Sequence

from export_sdk.errors import InputError, listed
from export_sdk.options.config import AccuracyOptions


def lacks_samples(config: AccuracyOptions) -> bool:
    return config.samples is None and config.calibration is None and not config.random_calibration


def samples_needed(config: AccuracyOptions, uncovered: Sequence[str] = ()) -> InputError:
    """`uncovered` are the nodes that the FakeQuant nodes of a model leave without a range."""
    gap = f"training left no range for {listed(uncovered)}, and " if uncovered else ""
    return InputError(
        f"--precision {config.precision} needs real samples: "
        f"{gap}ranges measured on random data do not fit real inputs.",
        "Give at least two with --samples, or pass --random-calibration to try the tools without them.",
    )
