"""ExtractImagePatches: exact for any window, and small for a large one."""

import numpy as np
import pytest
import tensorflow as tf

from export_sdk.lowering.lower import NodesRefused, lower
from export_sdk.lowering.onnx_graph import to_bytes
from export_sdk.runners.onnx import cpu_session
from tests.building import noise
from tests.lowering.cases import patches
from tests.qualcomm.tiny import unrun


def test_random_windows_give_exactly_what_tensorflow_gives():
    random, image = np.random.default_rng(0), noise(2, 13, 16, 3)
    settings = [(*random.integers(1, [[7], [5], [3]], (3, 2)).tolist(), kind) for kind in ("SAME", "VALID") * 40]
    functions = [patches(*setting) for setting in settings]
    model = unrun(lambda x: [function(x) for function in functions], image.shape)
    results = cpu_session(to_bytes(lower(model))).run(None, {"x0:0": image})
    for setting, function, result in zip(settings, functions, results, strict=True):
        np.testing.assert_array_equal(result, function(tf.constant(image)), str(setting), strict=True)


def test_a_stereo_cost_volume_takes_a_slice_for_each_shift():
    lowered = lower(unrun(patches((129, 257), (1, 1), (1, 1), "VALID"), (1, 129, 304, 32)))
    assert [node.op_type for node in lowered.graph].count("Slice") == 48
    assert len(to_bytes(lowered)) < 20_000


def test_a_long_window_in_many_places_is_refused():
    with pytest.raises(NodesRefused) as refusal:
        lower(unrun(patches((1, 3000), (1, 1), (1, 1), "VALID"), (1, 1, 6000, 1)))
    assert "3000 values along one axis has 3001 places" in refusal.value.reasons["y0"]
