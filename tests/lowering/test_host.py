"""The host's forms in ONNX Runtime, against TensorFlow's kernels."""

import numpy as np
import pytest
import tensorflow as tf

from export_sdk.graph.extract import computed_nodes
from export_sdk.lowering.host.lower import lower_host
from export_sdk.lowering.lower import NodesRefused
from export_sdk.lowering.onnx_graph import to_bytes
from export_sdk.runners.onnx import cpu_session
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import noise
from tests.qualcomm.tiny import tiny

BOXES = (40, 4), (40,)


def corners(x):
    return tf.concat([x[..., :2] * 0.3 + 0.2, x[..., :2] * 0.3 + x[..., 2:] * 0.2 + 0.7], -1)


def suppressed(threshold):
    def build(x, scores):
        chosen = tf.image.non_max_suppression(corners(x), scores, 8, 0.4, threshold)
        return tf.reshape(tf.gather(corners(x), chosen), [1, -1, 4]), tf.gather(scores, chosen), tf.size(chosen)

    return build


def padded(op, **more):
    def build(x, scores):
        limits = {"max_output_size": 30, "iou_threshold": 0.3, "score_threshold": 0.1}
        return list(op(boxes=corners(x), scores=scores, pad_to_max_output_size=True, **limits, **more))

    return build


def combined(**options):
    return lambda x, scores: list(tf.image.combined_non_max_suppression(corners(x), scores, 3, **options))


def halves(z):
    return tf.math.real(z), tf.math.imag(z)


def masked(x):
    spectrum = tf.signal.rfft(x)
    size, angle = tf.abs(spectrum) * 0.5, tf.math.angle(spectrum)
    return tf.signal.irfft(tf.cast(size, tf.complex64) * tf.exp(1j * tf.cast(angle, tf.complex64)))


def branch(x):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x - 1)


def halved(x):
    return tf.while_loop(lambda v: tf.reduce_max(tf.abs(v)) > 0.01, lambda v: [v * 0.5], [x])


CASES = {
    "suppression": (suppressed(0.2), *BOXES),
    "nothing found": (suppressed(5.0), *BOXES),
    "padded": (padded(tf.raw_ops.NonMaxSuppressionV4), *BOXES),
    "padded with scores": (padded(tf.raw_ops.NonMaxSuppressionV5, soft_nms_sigma=0.0), *BOXES),
    "shared boxes": (combined(max_total_size=6, score_threshold=0.1), (2, 20, 1, 4), (2, 20, 3)),
    "boxes by class": (combined(max_total_size=12, score_threshold=0.7, clip_boxes=False), (1, 20, 3, 4), (1, 20, 3)),
    "padded by class": (combined(max_total_size=12, score_threshold=0.5, pad_per_class=True), (1, 9, 1, 4), (1, 9, 2)),
    "rfft, padded": (lambda x: halves(tf.signal.rfft(x, [30])), (2, 20)),
    "rfft, cut and odd": (lambda x: halves(tf.signal.rfft(x, [15])), (2, 20)),
    "irfft, odd": (lambda x, y: tf.signal.irfft(tf.complex(x, y), [15]), (2, 8), (2, 8)),
    "rfft2d": (lambda x: halves(tf.signal.rfft2d(x)), (2, 6, 10)),
    "irfft2d": (lambda x: tf.signal.irfft2d(tf.signal.rfft2d(x) * 2), (6, 10)),
    "fft": (
        lambda x, y: halves(tf.signal.ifft(tf.signal.fft(tf.complex(x, y))[:, 1:] / tf.complex(x, y)[:, 1:])),
        (2, 9),
        (2, 9),
    ),
    "stft": (lambda x: tf.abs(tf.signal.stft(x, 16, 8)), (1, 64)),
    "mask and phase": (masked, (1, 32)),
    "boolean mask": (lambda x: tf.boolean_mask(x, x[:, 0] > 0) + 1, (9, 3)),
    "branch": (branch, (3,)),
    "loop": (halved, (3,)),
}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_tensorflow_gives(name):
    case = tiny(*CASES[name])
    session = cpu_session(to_bytes(lower_host(case.model, computed_nodes(case.model))))
    results = session.run(None, {f"{name}:0": values for name, values in case.samples[0].items()})
    for ours, wanted in zip(results, case.expected[0].values(), strict=True):
        assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(ours, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max(initial=0))


def kept(x):
    return tf.boolean_mask(x, x[:, 0] > 0)


def integers(x):
    return tf.cast(x * 7, tf.int32)


OPEN_SIZES = {
    "floor division": lambda x: (integers(kept(x)) // 3, integers(kept(x)) % -3),
    "in a branch": lambda x: tf.cond(x[0, 0] > 0, lambda: integers(x) // 3, lambda: integers(x) % 3),
    "select beside NaN": lambda x: tf.where(kept(x) > 0, tf.math.log(kept(x)), 0.0),
    "negative class": lambda x: tf.one_hot(integers(kept(x))[:, 1], 5),
    "scatter to one place": lambda x: tf.scatter_nd(tf.where(x[:, 0] > 0) // 4, kept(x), [3, 4]),
    "mean of nothing": lambda x: tf.reduce_mean(kept(x), 0),
    "suppression with scores": lambda x: tf.image.non_max_suppression_with_scores(corners(x), x[:, 1], 5, 0.5, 0.0),
    "classes after a threshold": lambda x: combined(max_total_size=6)(kept(x)[None, :, None], kept(x)[None, :, 1:]),
    "sorted and padded": lambda x: tf.pad(tf.sort(kept(x), 0)[::-1], [[0, 12 - tf.shape(kept(x))[0]], [0, 0]]),
}


@pytest.mark.parametrize("name", OPEN_SIZES)
def test_it_holds_for_any_values_and_for_none(name):
    model = tiny(OPEN_SIZES[name], (12, 4)).model
    session = cpu_session(to_bytes(lower_host(model, computed_nodes(model))))
    with TensorFlowRunner(model.graph) as runner:
        for x in (noise(12, 4), -noise(12, 4), -abs(noise(12, 4))):
            expected = runner.run({"x0": x}, [output.name for output in model.outputs])
            for ours, wanted in zip(session.run(None, {"x0:0": x}), expected.values(), strict=True):
                np.testing.assert_allclose(ours, wanted, atol=1e-5, strict=True)


def largest_by_class(x):
    return tf.math.unsorted_segment_max(kept(x), tf.abs(integers(kept(x))[:, 1]) % 2, 2)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ((padded(tf.raw_ops.NonMaxSuppressionV5, soft_nms_sigma=0.5), *BOXES), "soft suppression"),
        ((tf.signal.rfft, (1, 8)), "no complex tensors"),
        ((lambda x: tf.abs(tf.sqrt(tf.signal.rfft(x))), (1, 8)), "not written out"),
        ((largest_by_class, (40, 4)), "only a similar one"),
    ],
)
def test_what_onnx_cannot_express_is_refused(case, words):
    model = tiny(*case).model
    with pytest.raises(NodesRefused) as refusal:
        lower_host(model, computed_nodes(model))
    assert any(words in reason for reason in refusal.value.reasons.values())
