"""Each rule against the interpreter, on files that TensorFlow's converter writes."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.building import noise
from tests.tflite_files import assert_same_as_interpreter, convert, in_float16, in_integers, op_names

X = noise(1, 4, 6, 4) * 3


def whole(x):
    return tf.cast(x * 3, tf.int32)


def rows(x):
    return tf.reshape(x, [6, 16])


def ids(x):
    return tf.argmax(rows(x)[:, :3], 1, tf.int32)


UNARY = {
    "ABS": tf.abs,
    "CEIL": tf.math.ceil,
    "COS": tf.cos,
    "ELU": tf.nn.elu,
    "EXP": tf.exp,
    "FLOOR": tf.floor,
    "HARD_SWISH": lambda x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "L2_NORMALIZATION": lambda x: tf.math.l2_normalize(x, -1),
    "LEAKY_RELU": lambda x: tf.nn.leaky_relu(x, 0.3),
    "LOCAL_RESPONSE_NORMALIZATION": lambda x: tf.nn.lrn(x, 1, 2.0, 0.3, 0.7),
    "LOG": lambda x: tf.math.log(x * x + 1),
    "LOGISTIC": tf.sigmoid,
    "LOG_SOFTMAX": tf.nn.log_softmax,
    "NEG": tf.negative,
    "RELU": tf.nn.relu,
    "RELU6": lambda x: tf.nn.relu6(tf.exp(x)),
    "RELU_N1_TO_1": lambda x: tf.maximum(tf.minimum(x, 1.0), -1.0),
    "ROUND": tf.round,
    "RSQRT": lambda x: tf.math.rsqrt(x * x + 1),
    "SIGN": tf.sign,
    "SIN": tf.sin,
    "SOFTMAX": tf.nn.softmax,
    "SQRT": lambda x: tf.sqrt(tf.abs(x)),
    "SQUARE": tf.square,
    "TANH": tf.tanh,
}
BINARY = {
    "ADD_N": lambda x: tf.add_n([x, tf.sin(x), tf.cos(x)]),
    "ATAN2": lambda x: tf.atan2(x, tf.cos(x)),
    "BITWISE_XOR": lambda x: tf.bitwise.bitwise_xor(whole(x), 5),
    "DIV": lambda x: tf.nn.relu(x / (2 + tf.sin(x))),
    "EQUAL": lambda x: tf.equal(whole(x), 1),
    "FLOOR_DIV": lambda x: whole(x) // 2,
    "FLOOR_MOD": lambda x: whole(x) % 3,
    "LOGICAL_AND": lambda x: (x > 0) & (x <= 1),
    "LOGICAL_NOT": lambda x: ~((x >= 2) | (x < 1)),
    "MAXIMUM": lambda x: tf.maximum(x, tf.minimum(tf.sin(x), tf.cos(x))),
    "NOT_EQUAL": lambda x: tf.not_equal(whole(x), 2),
    "POW": lambda x: tf.pow(tf.abs(x), 1.7),
    "RIGHT_SHIFT": lambda x: tf.bitwise.right_shift(whole(x), 1),
    "SELECT_V2": lambda x: tf.where(x[..., :1] > 0, x, 0.5),
    "SQUARED_DIFFERENCE": lambda x: tf.math.squared_difference(x, noise(4)),
    "SUB": lambda x: tf.nn.relu6(tf.sin(x) - x),
}
REDUCTIONS = {
    "ARG_MAX": lambda x: tf.argmax(x, 2),
    "ARG_MIN": lambda x: tf.argmin(x, -1, tf.int32),
    "BUCKETIZE": lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[-1.0, 0.5, 2.0]),
    "COMPLEX_ABS": lambda x: tf.abs(tf.signal.rfft(rows(x))) + tf.reduce_mean(tf.abs(tf.signal.rfft2d(x[0, :, :4]))),
    "CUMSUM": lambda x: tf.cumsum(x, 2, exclusive=True) + 2 * tf.cumsum(x, 1, reverse=True),
    "IMAG": lambda x: tf.math.imag(tf.signal.rfft(rows(x))) + tf.math.real(tf.signal.rfft(rows(x))),
    "MEAN": lambda x: tf.reduce_mean(x, [1, 2], keepdims=True),
    "REDUCE_ALL": lambda x: tf.reduce_all(x > 0, 3),
    "REDUCE_ANY": lambda x: tf.reduce_any(x > 2, 3),
    "REDUCE_MAX": lambda x: tf.reduce_max(x, 1) - tf.reduce_min(x, 1),
    "REDUCE_PROD": lambda x: tf.reduce_prod(x, -1),
    "SUM": lambda x: tf.reduce_sum(x, 2),
    "TOPK_V2": lambda x: tuple(tf.math.top_k(x, 2)),
    "UNSORTED_SEGMENT_SUM": lambda x: tf.math.unsorted_segment_sum(rows(x), ids(x), 3),
    "UNSORTED_SEGMENT_MAX": lambda x: tf.math.unsorted_segment_max(rows(x), [0, 1, 1, 0, 2, 2], 3),
}
MOVES = {
    "BATCH_TO_SPACE_ND": lambda x: tf.batch_to_space(tf.reshape(x, [4, 2, 3, 4]), [2, 2], [[0, 1], [1, 0]]),
    "BROADCAST_TO": lambda x: tf.broadcast_to(x[None, None], [2, 1, 2, 4, 6, 4]),
    "CONCATENATION": lambda x: tf.concat([x, tf.sin(x)], -2),
    "DEPTH_TO_SPACE": lambda x: tf.nn.depth_to_space(x, 2),
    "GATHER": lambda x: tf.gather(noise(3, 5), ids(x)) + tf.gather(rows(x), ids(x), batch_dims=1)[:, None],
    "GATHER_ND": lambda x: tf.gather_nd(x, [[0, 1], [0, 3]]),
    "MATRIX_DIAG": lambda x: tf.linalg.diag(x[0, 0]),
    "MIRROR_PAD": lambda x: tf.pad(rows(x), [[1, 2]] * 2, "REFLECT") + 2 * tf.pad(rows(x), [[2, 1]] * 2, "SYMMETRIC"),
    "ONE_HOT": lambda x: tf.one_hot(ids(x), 4, 2.0, -1.0, axis=0),
    "PACK": lambda x: tf.stack([x, tf.cos(x)], 2),
    "PAD": lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 2], [1, 1]]),
    "PADV2": lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]], constant_values=1.5),
    "RESIZE_BILINEAR": lambda x: tf.image.resize(x, [7, 9]) + tf.compat.v1.image.resize_bilinear(x, [7, 9], True),
    "RESIZE_NEAREST_NEIGHBOR": lambda x: tf.image.resize(x, [8, 9], "nearest"),
    "REVERSE_SEQUENCE": lambda x: tf.reverse_sequence(rows(x), ids(x) + 2, 1, 0),
    "REVERSE_V2": lambda x: tf.reverse(x, [2]),
    "SCATTER_ND": lambda x: tf.scatter_nd(ids(x)[:, None], rows(x), [4, 16]),
    "SLICE": lambda x: tf.slice(x, [0, 1, 2, 0], [1, 2, -1, 3]),
    "SPACE_TO_BATCH_ND": lambda x: tf.space_to_batch(x, [2, 2], [[1, 1], [0, 0]]),
    "SPACE_TO_DEPTH": lambda x: tf.nn.space_to_depth(x, 2),
    "SPLIT": lambda x: tf.split(x, 3, 2),
    "SPLIT_V": lambda x: tf.split(x, [1, -1], 3),
    "STRIDED_SLICE": lambda x: x[0, ::-1, None, ..., 1::2],
    "TILE": lambda x: tf.tile(x, [1, 2, 1, 3]),
    "TRANSPOSE": lambda x: tf.transpose(x, [0, 3, 1, 2]),
    "UNPACK": lambda x: tf.unstack(x, axis=1),
}
LAYERS = {
    "AVERAGE_POOL_2D": lambda x: tf.nn.avg_pool2d(x, (3, 2), (2, 1), "SAME"),
    "BATCH_MATMUL": lambda x: tf.matmul(x[0], tf.sin(x[0]), adjoint_b=True),
    "CONV_2D": lambda x: [
        tf.nn.relu6(tf.nn.conv2d(x, noise(3, 2, 4, 5), (1, 2), "SAME") + noise(5)),
        tf.nn.conv2d(x, noise(2, 2, 4, 3), 1, "VALID", dilations=(2, 3)),
        tf.nn.conv2d(x, noise(2, 2, 2, 6), 1, "VALID"),
    ],
    "CONV_3D": lambda x: tf.nn.conv3d(x[..., None], noise(2, 3, 2, 1, 3), [1, 1, 2, 1, 1], "SAME"),
    "CONV_3D_TRANSPOSE": lambda x: tf.nn.conv3d_transpose(x[None], noise(1, 2, 2, 3, 4), [1, 2, 8, 12, 3], 2, "SAME"),
    "DEPTHWISE_CONV_2D": lambda x: tf.nn.depthwise_conv2d(x, noise(3, 2, 4, 2), [1, 2, 2, 1], "SAME"),
    "FULLY_CONNECTED": lambda x: tf.nn.relu(tf.matmul(x, noise(4, 3)) + noise(3)),
    "MAX_POOL_2D": lambda x: tf.nn.max_pool2d(x, (2, 3), (1, 2), "VALID"),
    "TRANSPOSE_CONV": lambda x: tf.nn.conv2d_transpose(x, noise(3, 2, 5, 4), [1, 8, 12, 5], 2) + noise(5),
}
FLOW = {
    "IF": lambda x: tf.cond(x[0, 0, 0, 0] > 0, lambda: tf.sin(x) @ noise(4, 4), lambda: tf.cos(x) @ noise(4, 4)),
    "WHILE": lambda x: tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y @ noise(4, 4))), (0, x))[1],
}


@pytest.mark.parametrize("group", ["UNARY", "BINARY", "REDUCTIONS", "MOVES", "LAYERS", "FLOW"])
def test_builtin_ops(tmp_path, group):
    cases = globals()[group]
    path = convert(tmp_path / "m.tflite", lambda x: tf.nest.flatten([case(x) for case in cases.values()]), X)
    assert op_names(path) >= cases.keys()
    assert_same_as_interpreter(path, [X], [-X], within=1e-4)


def test_each_integer_op_is_within_a_step_or_two(tmp_path):
    names = "ABS HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOGISTIC LOG_SOFTMAX RELU SOFTMAX TANH MEAN SUM ARG_MAX"
    names += " SQUARED_DIFFERENCE PAD PADV2 RESIZE_BILINEAR SPLIT STRIDED_SLICE TRANSPOSE AVERAGE_POOL_2D CONV_2D"
    names += " DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D TRANSPOSE_CONV"
    cases = [(UNARY | BINARY | REDUCTIONS | MOVES | LAYERS)[name] for name in names.split()]
    path = convert(tmp_path / "m.tflite", lambda x: tf.nest.flatten([case(x) for case in cases]), X, **in_integers([X]))
    assert_same_as_interpreter(path, [np.random.default_rng(0).integers(-128, 128, X.shape, np.int8)], within=2)


WIDE = np.where(np.arange(64)[:, None] // 4 % 4 == np.arange(32) % 4, noise(64, 32), 0).astype(np.float32)


@pytest.mark.parametrize(
    ("op", "settings", "within"),
    [
        ("DEQUANTIZE", in_float16(), 1e-5),
        ("FULLY_CONNECTED", {"optimizations": [tf.lite.Optimize.DEFAULT]}, 0.05),
        ("DENSIFY", {"optimizations": [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]}, 1e-5),
    ],
    ids=["float16", "dynamic range", "sparse"],
)
def test_compressed_weights(tmp_path, op, settings, within):
    def layers(x):
        return x[:, 0, 0] @ WIDE, tf.nn.conv2d(x, WIDE[None, None] * 2, 1, "SAME")

    x = noise(1, 2, 2, 64) / 2
    path = convert(tmp_path / "m.tflite", layers, x, **settings)
    assert op in op_names(path)
    assert path.stat().st_size < 1.5 * WIDE.nbytes
    assert_same_as_interpreter(path, [x], within=within)


@pytest.mark.parametrize("layer", ["LSTM", "GRU", "SimpleRNN"])
def test_keras_recurrent_layers(tmp_path, layer):
    x = noise(1, 5, 3)
    tf_keras.utils.set_random_seed(0)
    cell = getattr(tf_keras.layers, layer)(4, return_sequences=True)
    model = tf_keras.Sequential([tf_keras.Input((5, 3), batch_size=1), tf_keras.layers.Bidirectional(cell)])
    path = convert(tmp_path / "m.tflite", model, x)
    assert_same_as_interpreter(path, [x], [-x])


def test_resource_variables_carry_over(tmp_path):
    class Smoother(tf.Module):
        def __init__(self):
            self.level = tf.Variable(noise(1, 3))

        def __call__(self, x):
            before = self.level.read_value()
            self.level.assign(0.5 * before + x)
            return before - 2 * self.level

    x, smoother = noise(1, 3, seed=3), Smoother()
    path = convert(tmp_path / "m.tflite", smoother, x, owner=smoother)
    assert op_names(path) >= {"CALL_ONCE", "READ_VARIABLE", "ASSIGN_VARIABLE"}
    assert_same_as_interpreter(path, [x], [2 * x], [-x])
