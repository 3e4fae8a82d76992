import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.parity.verdict import QUANTISED_MARK, judge
from export_sdk.records import Task
from tests.building import checkpoint, weight

CODED = {"y": Task(scale=0.5, zero_point=-128)}


def judged(expected, actual, dtype=np.int8):
    sides = [{"y": np.array(expected, np.int8)}], [{"y": np.array(actual, dtype)}]
    return judge("hexagon", *sides, QUANTISED_MARK, tasks=CODED)


@pytest.mark.parametrize("dtype", [np.int8, np.float32], ids=["integers", "a device's floats"])
def test_integers_are_judged_as_what_they_stand_for(dtype):
    assert judged([100, -20], [98, -18], dtype).status == "passed"
    # As plain numbers, these would be 30 dB apart.
    assert judged([-125, -120], [-121, -124], dtype).status == "failed"


def test_one_step_on_a_faint_output_neither_passes_nor_fails():
    hop = judged([-124, -126], [-124, -125])
    assert hop.status == "skipped" and "only one step" in hop.reason
    assert judged([-124, -126], [-124, -124]).status == "failed"


def test_one_step_in_the_same_direction_everywhere_is_a_fault():
    faint = np.arange(20) % 4 - 126
    assert judged(faint, faint + 1).status == "failed"
    assert judged(faint, faint + np.resize([1, -1], 20)).status == "skipped"


@pytest.mark.parametrize(("bits", "scale"), [(8, 1 / 255), (2, None)])
def test_a_step_of_a_coarse_grid_is_not_excused(tmp_path, bits, scale):
    path = checkpoint(tmp_path / "m", lambda x: tf.fake_quant_with_min_max_args(x @ weight("w", 4, 6), 0, 1, bits))
    (task,) = export_sdk.export(path, out_dir=tmp_path / "out", dlc=False).manifest.tasks.values()
    assert task.scale == pytest.approx(scale)


@pytest.mark.parametrize(("factor", "kind", "scale"), [(255, "linear", 1 / 255), (1, "discrete", None)])
def test_only_the_rounding_to_a_grids_own_step_is_a_code(tmp_path, factor, kind, scale):
    def build(x):
        real = tf.fake_quant_with_min_max_args(x @ weight("w", 4, 6), 0, 1)
        return tf.cast(tf.round(real * factor), tf.uint8)

    result = export_sdk.export(checkpoint(tmp_path / "m", build), out_dir=tmp_path / "out", dlc=False)
    (task,) = result.manifest.tasks.values()
    assert (task.kind, task.scale) == (kind, pytest.approx(scale))
