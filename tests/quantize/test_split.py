import numpy as np
import pytest

from export_sdk.errors import InputError
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph
from export_sdk.options.config import ExportConfig
from export_sdk.quantize.split import split_samples
from export_sdk.records import Endpoint

MODEL = InferenceGraph(Graph(), (Endpoint("x", "x:0", (1, 2), "float32"),), (), {})


def numbered(numbers):
    return Samples.of({"x": np.full((1, 2), number, np.float32)} for number in numbers)


def numbers(samples):
    return [int(sample["x"][0, 0]) for sample in samples]


def saved(folder, values):
    np.save(folder / "calibration.npy", np.repeat(np.float32(values)[:, None], 2, 1))
    return folder / "calibration.npy"


def test_a_split_is_disjoint_complete_and_seeded():
    first, again, other = (split_samples(numbered(range(16)), MODEL, ExportConfig(seed=seed)) for seed in (0, 0, 1))
    assert len(first.judged) == 4
    assert sorted([*first.judged, *numbers(first.calibration)]) == list(range(16))
    assert first.judged == again.judged != other.judged


def test_with_calibration_data_every_sample_is_judged_and_no_copy_of_one_calibrates(tmp_path):
    split = split_samples(numbered([1, 2, 3]), MODEL, ExportConfig(calibration=saved(tmp_path, [3, 4, 5])))
    assert (split.judged, numbers(split.calibration), split.copies) == ([0, 1, 2], [4, 5], 1)


def test_calibrating_on_the_judged_samples_is_refused(tmp_path):
    with pytest.raises(InputError, match="also a judged one"):
        split_samples(numbered([1, 2]), MODEL, ExportConfig(calibration=saved(tmp_path, [2, 1])))


def test_one_sample_cannot_be_split():
    with pytest.raises(InputError, match="at least two"):
        split_samples(numbered([1]), MODEL, ExportConfig())
