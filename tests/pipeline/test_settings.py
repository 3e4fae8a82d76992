from pathlib import Path

import pytest

from export_sdk import export
from export_sdk.errors import InputError
from export_sdk.options.config import ExportConfig
from export_sdk.pipeline.settings import settle_export

DATA = Path("photos")


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ({}, "float"),
        ({"samples": DATA}, "float"),
        ({"soc": "QCS6490"}, "float"),
        ({"soc": "QCS6490", "samples": DATA}, "auto"),
        ({"soc": "QCS6490", "samples": DATA, "runtime": "gpu"}, "float"),
        ({"soc": "QCS6490", "samples": DATA, "precision": "w8a16"}, "w8a16"),
        ({"precision": "w8a8", "random_calibration": True}, "w8a8"),
    ],
)
def test_the_precision_follows_the_chip_and_the_samples(options, precision):
    resolved, _ = settle_export(ExportConfig(**options))
    assert resolved.precision == precision
    assert settle_export(resolved)[0] == resolved


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precision": "auto", "samples": DATA, "max_accuracy_drop": 1}, "--labels"),
        ({"precision": "auto", "calibration": DATA, "random_calibration": True}, "exclude each other"),
        ({"calibration": DATA}, "Add --precision"),
    ],
)
def test_options_that_cannot_work_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        settle_export(ExportConfig(**options))


def test_calibration_data_alone_is_split_like_samples():
    resolved, _ = settle_export(ExportConfig(precision="w8a8", calibration=DATA))
    assert (resolved.samples, resolved.calibration) == (DATA, None)


def test_a_model_without_trained_ranges_needs_samples_before_any_work(tmp_path):
    said = []
    with pytest.raises(InputError, match="needs real samples"):
        export(precision="w8a8", out_dir=tmp_path / "out", progress=said.append)
    assert (len(said), list(tmp_path.iterdir())) == (1, [])
