"""Models that FakeQuant nodes cover are quantised on those ranges, without calibration."""

import numpy as np
import pytest
import tensorflow as tf

from export_sdk.errors import InputError
from export_sdk.feeds.samples import Samples
from export_sdk.lowering.lower import lower
from export_sdk.options.config import ExportConfig
from export_sdk.parity.examiner import Examiner
from export_sdk.qualcomm.chips import find_chip
from export_sdk.quantize.coverage import is_covered
from export_sdk.quantize.encodings import Encoding
from export_sdk.quantize.stage import quantize
from export_sdk.quantize.trained import grid_under
from export_sdk.records import silent
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.qualcomm.tiny import tiny
from tests.quantize.nets import noise
from tests.runners.emulator import emulator_of, needs_emulator

SHAPE = (1, 6, 6, 4)
STEP = 1 / 32
nn = tf.nn


def fake(x, zero=128, step=STEP):
    return tf.quantization.fake_quant_with_min_max_args(x, -zero * step, (255 - zero) * step)


def kernel(*shape):
    values = noise(*shape) / np.sqrt(np.prod(shape[:-1]), dtype=np.float32)
    peaks = np.abs(values).reshape(-1, shape[-1]).max(0)
    return tf.quantization.fake_quant_with_min_max_vars_per_channel(values, -peaks, peaks, narrow_range=True)


def conv(x, size=3):
    return nn.conv2d(x, kernel(size, size, x.shape[-1], 4), 1, "SAME") + noise(4) / 4


def batch_norm(x):
    scale, offset, mean = noise(4), noise(4, seed=1), noise(4) / 4
    return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, [1.0] * 4, is_training=False)[0]


def dense(x):
    return tf.reshape(x, [1, -1]) @ kernel(144, 5) + noise(5)


# Each gets a rounded input, and has its result rounded to STEP.
COVERED = {
    "relu": lambda x: conv(fake(nn.relu(conv(x)), 0)),
    "relu below a range that starts under 0": lambda x: nn.relu(conv(x)),
    "relu6 inside a wider range": lambda x: conv(fake(nn.relu6(conv(x) * 3), 0, 1 / 16), 1) / 4,
    "clip inside its range": lambda x: tf.clip_by_value(conv(x), -1.0, 1.0),
    "narrower range before a wider one": lambda x: fake(conv(x), 20, 1 / 128),
    "batch norm": lambda x: conv(fake(nn.relu6(batch_norm(conv(x))), 0, 6 / 255)),
    "residual": lambda x: nn.relu(fake(conv(x), 100) + x),
    "residual that training left unrounded": lambda x: nn.relu(fake(conv(x)) + x) * 0.5,
    "concatenation": lambda x: tf.concat([fake(conv(x), 90, 1 / 20), x], 3),
    "pools": lambda x: nn.avg_pool2d(nn.max_pool2d(fake(conv(x)), 2, 2, "VALID"), 2, 1, "VALID"),
    "padded pool": lambda x: nn.avg_pool2d(fake(conv(x)), 3, 1, "SAME"),
    "mean": lambda x: tf.reduce_mean(fake(conv(x)), [1, 2]) @ kernel(4, 5),
    "depthwise": lambda x: nn.depthwise_conv2d(x, fake(noise(3, 3, 4, 1) / 4, 120, 1 / 128), [1] * 4, "SAME"),
    "dense": dense,
    "gate": lambda x: x * fake(tf.sigmoid(fake(conv(x))), 0, 1 / 256),
    "hard swish": lambda x: (y := fake(conv(x))) * nn.relu6(y + 3) / 6,
    "leaky relu": lambda x: nn.leaky_relu(fake(conv(x)), 0.1),
    "constant operand": lambda x: x * fake(noise(4), 100, 1 / 64),
    "resize": lambda x: conv(tf.image.resize(x, (12, 12))),
}


def quantised(function, folder, spec=SHAPE, count=1, emulate=True, **options):
    model = tiny(function, spec).model
    if spec[-1] in ("int8", "uint8"):
        draws = (np.random.default_rng(seed).integers(0, 256, SHAPE).astype(spec[-1]) for seed in range(count))
    else:
        draws = (noise(*SHAPE, seed=seed) for seed in range(count))
    samples = Samples.of({"x0": values} for values in draws)
    with TensorFlowRunner(model.graph) as runner:
        expected = Samples.of(runner.run(feed, ["y0"]) for feed in samples)
    config = ExportConfig(**{"precision": "w8a8", **options})
    emulator = emulator_of(find_chip(config.soc).soc_model) if emulate else None
    result = quantize(lower(model), Examiner(model, samples, expected), config, False, emulator, folder, silent)
    if emulator is None:
        return result, None
    with emulator.open_as_shipped(result.path) as runner:
        actual = runner.run(samples[0], ["y0"])["y0"]
    assert actual.dtype == expected[0]["y0"].dtype
    return result, np.abs(actual.astype(float) - expected[0]["y0"])


@needs_emulator
@pytest.mark.parametrize("name", COVERED)
def test_a_covered_model_follows_tensorflow_to_within_a_few_steps(name, tmp_path):
    result, errors = quantised(lambda x: fake(COVERED[name](fake(x))), tmp_path)
    assert (result.record["samples"]["source"], result.calibration) == ("trained", None)
    assert errors.max() < 3.01 * STEP
    assert errors.mean() < 0.6 * STEP


@needs_emulator
@pytest.mark.parametrize("name", ["relu below a range that starts under 0", "clip inside its range", "batch norm"])
def test_16_bits_still_clip_where_training_did(name, tmp_path):
    _, errors = quantised(
        lambda x: fake(COVERED[name](fake(x * 3))), tmp_path, precision="w8a16", random_calibration=True
    )
    assert errors.max() < 3 * STEP


@needs_emulator
@pytest.mark.parametrize("soc", ["SM8650", "QCS6490"])
@pytest.mark.parametrize(("taken", "given"), [("int8", "int8"), ("uint8", "uint8"), ("int8", "uint8")])
def test_integer_inputs_and_outputs_keep_their_types(taken, given, soc, tmp_path):
    def function(x):
        real = fake((tf.cast(x, tf.float32) - (100 + np.iinfo(taken).min)) * (1 / 64), 100, 1 / 64)
        return tf.cast(tf.round(fake(conv(real), 110) * (1 / STEP)) + (110 + np.iinfo(given).min), given)

    result, errors = quantised(function, tmp_path, (*SHAPE, taken), soc=soc)
    assert result.record["samples"]["source"] == "trained"
    assert errors.max() <= 1


def with_a_gap(x):
    return fake(conv(tf.identity(nn.conv2d(fake(x), kernel(1, 1, 4, 4), 1, "SAME", name="bare"))))


def test_coverage_needs_a_range_for_every_layer():
    assert is_covered(tiny(lambda x: fake(conv(fake(x))), SHAPE).model)
    assert not is_covered(tiny(with_a_gap, SHAPE).model)
    assert not is_covered(tiny(conv, SHAPE).model)


def test_a_layer_without_a_range_is_named_and_samples_fill_the_gap(tmp_path):
    with pytest.raises(InputError, match="training left no range for 'bare'"):
        quantised(with_a_gap, tmp_path, emulate=False)
    result, _ = quantised(with_a_gap, tmp_path, count=4, emulate=False, samples=tmp_path)
    assert (result.record["samples"]["source"], len(result.calibration)) == ("split", 3)


def test_all_samples_of_a_covered_model_are_judged(tmp_path):
    result, _ = quantised(lambda x: fake(conv(fake(x))), tmp_path, count=4, emulate=False, samples=tmp_path)
    assert result.record["samples"]["judged_indices"] == [0, 1, 2, 3]


def test_the_grid_of_rounded_weights_is_found_and_none_for_others():
    values = noise(4, 50)
    for grid in (Encoding.covering(-2, 3), Encoding.per_channel(values, 0)):
        rounded = grid.snap(values)
        np.testing.assert_allclose(grid_under(rounded, 0).snap(rounded), rounded, rtol=1e-5)
    assert grid_under(values, 0) is None


@needs_emulator
def test_in_float_the_emulator_rounds_as_tensorflow_does_also_beside_an_unrounded_output(tmp_path):
    def function(x):
        scores = dense(fake(nn.relu(conv(fake(x))), 0))
        return scores, fake(scores)

    hop = tiny(function, SHAPE).build(tmp_path).hops["hexagon"]
    assert hop.status == "passed"
    assert hop.outputs[0].sqnr_db > 40
