"""Tiny models of common ops: a function of TensorFlow tensors, and the shapes of its inputs."""

import tensorflow as tf

from tests.qualcomm.tiny import weights

IMAGE = (1, 9, 8, 4)
EVEN = (1, 8, 8, 4)
VOLUME = (1, 4, 6, 5, 3)
ROWS = (3, 8)
SEQUENCE = (1, 6, 8)
BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]
raw, v1, nn = tf.raw_ops, tf.compat.v1, tf.nn
per_channel = tf.quantization.fake_quant_with_min_max_vars_per_channel


def positive(x):
    return tf.abs(x) + 0.5


def normalised(x, axes):
    mean = tf.reduce_mean(x, axes, keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(x, mean), axes, keepdims=True)
    return nn.batch_normalization(x, mean, variance, weights(x.shape[-1]), weights(x.shape[-1]) + 2, 1e-3)


def attention(x):
    q, k, v = (tf.einsum("abc,cde->abde", x, weights(8, 2, 4) / n) for n in (2, 3, 4))
    return tf.einsum("acbe,aecd->abcd", nn.softmax(tf.einsum("aecd,abcd->acbe", k, q)), v)


def depthwise(x, padding, **how):
    return nn.depthwise_conv2d(x, weights(3, 3, 4, 1), (1, 1, 1, 1), padding, **how)


def by_blocks(x):
    blocks = depthwise(tf.space_to_batch_nd(x, (6, 6), [[6, 9], [6, 10]]), "VALID")
    blocks = v1.nn.fused_batch_norm(blocks, *weights(3, 4), weights(4) ** 2, is_training=False)[0]
    return tf.batch_to_space(blocks, (6, 6), [[0, 3], [0, 4]])


def moved(x, shape, move, result):
    return tf.reshape(move(tf.reshape(x, shape)), result)


def resize(op, size, **how):
    return lambda x: op(images=x, size=size, **how), IMAGE


def transposed(kernel, size, stride, padding):
    return lambda x: nn.conv2d_transpose(x, weights(*kernel, 5, 4), (1, *size, 5), stride, padding) + weights(5), IMAGE


def patches(sizes, strides, rates, padding):
    return lambda x: tf.image.extract_patches(x, (1, *sizes, 1), (1, *strides, 1), (1, *rates, 1), padding)


# A shape may be followed by a dtype.
CASES = {
    "conv same": (lambda x: nn.relu(nn.bias_add(nn.conv2d(x, weights(3, 3, 4, 5), 2, "SAME"), weights(5))), IMAGE),
    "conv valid": (lambda x: nn.conv2d(x, weights(2, 3, 4, 5), (1, 2, 1, 1), "VALID"), IMAGE),
    "conv explicit": (lambda x: nn.conv2d(x, weights(3, 3, 4, 5), 1, [[0, 0], [2, 0], [1, 3], [0, 0]]), IMAGE),
    "conv dilated": (lambda x: nn.conv2d(x, weights(3, 3, 4, 5), 1, "SAME", dilations=2), IMAGE),
    "conv grouped": (lambda x: nn.conv2d(x, weights(3, 3, 2, 6), 1, "SAME"), IMAGE),
    "conv batch": (lambda x: nn.conv2d(x, weights(3, 3, 4, 5), 1, "SAME"), (3, 6, 6, 4)),
    "conv read twice": (lambda x: [y := nn.conv2d(x, weights(1, 1, 4, 5), 1, "SAME"), y + weights(5)], IMAGE),
    "conv fed filter": (lambda x, w: nn.conv2d(x, w, 1, "SAME"), IMAGE, (3, 3, 4, 2)),
    "conv1d": (lambda x: nn.conv1d(x, weights(3, 8, 5), 2, "SAME") + weights(5), SEQUENCE),
    "conv3d": (lambda x: nn.conv3d(x, weights(2, 3, 3, 3, 4), (1, 1, 2, 1, 1), "SAME") + weights(4), VOLUME),
    "depthwise": (lambda x: nn.depthwise_conv2d(x, weights(3, 3, 4, 2), (1, 2, 2, 1), "SAME"), IMAGE),
    "depthwise dilated": (lambda x: nn.relu(depthwise(x, "SAME", dilations=(6, 5))), IMAGE),
    "depthwise by blocks": (by_blocks, IMAGE),
    "conv3d dilated": (lambda x: nn.convolution(x, weights(2, 3, 3, 3, 4), padding="SAME", dilations=2), VOLUME),
    "transposed same": transposed((3, 3), (18, 16), 2, "SAME"),
    "transposed odd": transposed((4, 4), (17, 15), 2, "SAME"),
    "transposed valid": transposed((3, 3), (20, 17), 2, "VALID"),
    "transposed sparse": transposed((1, 1), (18, 16), 2, "SAME"),
    "transposed tall": transposed((7, 1), (36, 8), (4, 1), "SAME"),
    "transposed 3d": (lambda x: nn.conv3d_transpose(x, weights(2, 2, 2, 4, 3), (1, 8, 12, 10, 4), 2), VOLUME),
    "max pool": (lambda x: nn.max_pool2d(x - 2, 3, 2, "SAME"), IMAGE),
    "average pool": (lambda x: nn.avg_pool2d(x, 3, 2, "SAME"), IMAGE),
    "max pool wide": (lambda x: nn.max_pool2d(x - 2, 7, 2, "SAME"), (1, 13, 13, 8)),
    "max pool skipping": (lambda x: nn.max_pool2d(x - 2, (3, 1), 2, "SAME"), IMAGE),
    "max pool of zeros": (lambda x: nn.max_pool2d(tf.pad(x - 2, BORDER), 2, 2, "VALID"), EVEN),
    "average pool dense": (lambda x: nn.avg_pool2d(x + 2, 3, 1, "SAME"), (1, 24, 16, 8)),
    "average pool tiled": (lambda x: nn.avg_pool2d(x, 2, 2, "SAME"), EVEN),
    "average pool valid": (lambda x: nn.avg_pool2d(x, (9, 8), 1, "VALID"), IMAGE),
    "max pool of channels": (lambda x: nn.max_pool2d(x, (1, 1, 1, 2), (1, 1, 1, 2), "VALID"), IMAGE),
    "max pool v2": (lambda x: raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME"), IMAGE),
    "max pool 3d": (lambda x: nn.max_pool3d(x, 2, 2, "SAME"), VOLUME),
    "average pool 3d": (lambda x: nn.avg_pool3d(x, 2, 2, "SAME"), VOLUME),
    "bilinear": resize(raw.ResizeBilinear, (18, 16)),
    "bilinear corners": resize(raw.ResizeBilinear, (14, 5), align_corners=True),
    "bilinear centres": resize(raw.ResizeBilinear, (14, 19), half_pixel_centers=True),
    "nearest": resize(raw.ResizeNearestNeighbor, (18, 16)),
    "nearest doubled": resize(raw.ResizeNearestNeighbor, (18, 16), half_pixel_centers=True),
    "nearest uneven": resize(raw.ResizeNearestNeighbor, (14, 5)),
    "nearest corners": resize(raw.ResizeNearestNeighbor, (17, 15), align_corners=True),
    "nearest centres": resize(raw.ResizeNearestNeighbor, (6, 12), half_pixel_centers=True),
    "bicubic": resize(raw.ResizeBicubic, (18, 13), half_pixel_centers=True),
    "bicubic old": resize(raw.ResizeBicubic, (18, 13)),
    "area": resize(raw.ResizeArea, (4, 3)),
    "antialiased": (lambda x: tf.image.resize(x, (5, 11), "lanczos3", antialias=True), IMAGE),
    "depth to space": (lambda x: nn.depth_to_space(x, 2), (1, 4, 5, 12)),
    "space to depth": (lambda x: nn.space_to_depth(x, 2), EVEN),
    "space to batch": (lambda x: tf.space_to_batch_nd(x, (2, 2), [[1, 0], [2, 2]]), IMAGE),
    "batch to space": (lambda x: tf.batch_to_space(x, (2, 2), [[1, 0], [0, 2]]), (4, 3, 5, 2)),
    "patches": (patches((4, 4), (4, 4), (1, 1), "VALID"), EVEN),
    "patches by taps": (patches((3, 2), (2, 1), (1, 3), "SAME"), IMAGE),
    "patches by places": (patches((7, 4), (2, 1), (1, 2), "VALID"), (2, 9, 8, 4)),
    "patches gathered": (patches((1, 70), (1, 2), (1, 1), "SAME"), (1, 2, 150, 2)),
    "response norm": (lambda x: nn.local_response_normalization(x, 2, 1.0, 0.3, 0.75), (1, 5, 5, 8)),
    "batch norm": (lambda x: v1.nn.fused_batch_norm(x, *weights(3, 4), weights(4) ** 2, is_training=False)[0], IMAGE),
    "group norm": (lambda x: moved(x, (1, 9, 8, 2, 2), lambda y: normalised(y, [1, 2, 4]), IMAGE), IMAGE),
    "layer norm": (lambda x: normalised(x, [2]), SEQUENCE),
    "instance norm": (lambda x: normalised(x, [1, 2]), IMAGE),
    "l2 norm": (lambda x: nn.l2_normalize(x, -1), ROWS),
    "dense": (lambda x: tf.matmul(x, weights(5, 8), transpose_b=True) + weights(5), ROWS),
    "dense on sequence": (lambda x: tf.tensordot(x, weights(8, 5), 1), SEQUENCE),
    "gram matrix": (lambda x: tf.matmul(x, x, transpose_a=True), ROWS),
    "batched product": (lambda x: tf.matmul(x, x, adjoint_b=True), IMAGE),
    "attention": (attention, SEQUENCE),
    "prelu": (lambda x: nn.relu(x) - weights(4) * nn.relu(-x), IMAGE),
    "leaky relu": (lambda x: nn.leaky_relu(x, 0.1), IMAGE),
    "relu6": (lambda x: nn.relu6(x * 9), IMAGE),
    "swish": (nn.silu, IMAGE),
    "hard swish": (lambda x: x * nn.relu6(x * 4 + 3) / 6, IMAGE),
    "mish": (lambda x: x * tf.tanh(nn.softplus(x)), IMAGE),
    "gelu": (lambda x: nn.gelu(x * 3), SEQUENCE),
    "gelu by erf": (lambda x: 0.5 * x * (1 + tf.math.erf(x / 1.4142135623730951)), SEQUENCE),
    "gelu by tanh": (lambda x: nn.gelu(x * 3, approximate=True), SEQUENCE),
    "elu": (nn.elu, ROWS),
    "selu": (nn.selu, ROWS),
    "softsign": (nn.softsign, ROWS),
    "softmax": (lambda x: [nn.softmax(x), nn.log_softmax(x), nn.softmax(x, 1)], IMAGE),
    "clip": (lambda x: raw.ClipByValue(t=x, clip_value_min=-0.2, clip_value_max=0.4), ROWS),
    "roots": (lambda x: [op(positive(x)) for op in (tf.sqrt, tf.math.rsqrt, tf.math.reciprocal)], ROWS),
    "logarithms": (lambda x: [tf.math.log(positive(x)), tf.math.log1p(x * x), tf.exp(x), tf.math.expm1(x)], ROWS),
    "powers": (lambda x: [x**2, x**3, positive(x) ** 0.3, tf.square(x), 2.0**x], ROWS),
    "angles": (lambda x: [tf.sin(x), tf.cos(x), tf.atan(x)], ROWS),
    "rounding": (lambda x: [op(x * 4) for op in (tf.floor, tf.math.ceil, tf.round, tf.sign)], ROWS),
    "sums": (lambda x, y: [tf.add_n([x, y, x]), tf.math.squared_difference(x, y), tf.minimum(x, y)], ROWS, ROWS),
    "safe division": (lambda x, y: tf.math.divide_no_nan(x, tf.round(y * 2)), ROWS, ROWS),
    "floor division": (lambda x: [x // 0.25, x % 0.25], ROWS),
    "integer division": (lambda x: [(x - 1) // 2, -x % 2], (*ROWS, "int32")),
    "reductions": (lambda x: [op(x, (1, -2)) for op in (tf.reduce_mean, tf.reduce_sum, tf.reduce_max)], IMAGE),
    "reduction to a scalar": (lambda x: [tf.reduce_min(x), tf.reduce_sum(x * x)], IMAGE),
    "log of summed exponentials": (lambda x: tf.reduce_logsumexp(x, 1), ROWS),
    "product": (lambda x: tf.reduce_prod(x, 0, keepdims=True), ROWS),
    "any and all": (lambda x: [tf.reduce_any(x > 0.5, 0), tf.reduce_all(x > -0.5, 0)], ROWS),
    "cumulative sum": (lambda x: tf.cumsum(x, 1), ROWS),
    "argmax": (lambda x: [tf.argmax(x, -1), tf.argmin(x, 1, tf.int32)], IMAGE),
    "argmax of scores": (lambda x: tf.argmax(x, 1), (1, 10)),
    "top k": (lambda x: list(nn.top_k(x, 3)), ROWS),
    "one hot": (lambda x: [tf.one_hot(x, 4), tf.one_hot(x - 1, 2, 3.0, -1.0, axis=1)], (2, 5, "int32")),
    "embedding": (lambda x: tf.gather(weights(3, 8), x), (1, 6, "int32")),
    "embedding of int64": (lambda x: tf.gather(weights(3, 8), x), (1, 6, "int64")),
    "embedding of floats": (lambda x: tf.gather(weights(3, 8), tf.cast(x * x * 2, tf.int32)), (1, 6)),
    "gather": (lambda x: [tf.gather(x, [3, 0, 0], axis=-1), tf.gather(x, 2, axis=1)], IMAGE),
    "gather per row": (lambda x, i: tf.gather(x, i, batch_dims=1), SEQUENCE, (1, 4, "int32")),
    "gather nd": (lambda x: tf.gather_nd(x, [[0, 1], [2, 5]]), ROWS),
    "select": (lambda x: [tf.where(x > 0, x, 0.1 * x), v1.where(x[:, 0] > 0, x, -x)], ROWS),
    "comparisons": (lambda x, y: [tf.equal(x, y), tf.not_equal(x, y), (x >= y) & (x < 2)], *[(*ROWS, "int32")] * 2),
    "mask": (lambda x, m: [x * tf.cast(m, tf.float32), ~m], ROWS, (*ROWS, "bool")),
    "bytes in": (lambda x: tf.cast(x, tf.float32) / 255, (*IMAGE, "uint8")),
    "bytes resized": (lambda x: tf.image.resize(x, (5, 5)), (*IMAGE, "uint8")),
    "bytes out": (lambda x: tf.cast(tf.abs(x) * 128, tf.uint8), IMAGE),
    "truncation": (lambda x: tf.cast(x * 4, tf.int32), ROWS),
    "halves": (lambda x: tf.cast(nn.relu(tf.cast(x, tf.float16) * 2), tf.float32), ROWS),
    "doubles": (lambda x: tf.tanh(tf.matmul(x, weights(8, 4).astype("float64"))), (*ROWS, "float64")),
    "scalar input": (lambda x, y: x * y, ROWS, ()),
    "identity": (tf.identity, ROWS),
    "same output twice": (lambda x: [y := nn.relu(x), tf.identity(y)], ROWS),
    "constant output": (lambda x: [x + 1, tf.constant(weights(2, 3))], ROWS),
    "zero pad": (lambda x: tf.pad(x, [[0, 0], [1, 2], [0, 3], [1, 0]]), IMAGE),
    "value pad": (lambda x: tf.pad(x, [[1, 0], [0, 2]], constant_values=-3.0), ROWS),
    "reflect pad": (lambda x: tf.pad(x, [[0, 0], [3, 2], [1, 3], [0, 0]], "REFLECT"), IMAGE),
    "symmetric pad": (lambda x: tf.pad(x, [[0, 0], [3, 2], [1, 0], [0, 0]], "SYMMETRIC"), IMAGE),
    "strided slices": (lambda x: [x[:, 1:-1:2, -3:], x[0, ..., -1], x[:, None, 2]], IMAGE),
    "slice": (lambda x: tf.slice(x, [0, 1, 2, 0], [-1, 3, 2, -1]), IMAGE),
    "reversal": (lambda x: [x[..., ::-1], x[:, 7:1:-2], tf.reverse(x, [1, 2])], IMAGE),
    "roll": (lambda x: tf.roll(x, (-2, 3), (1, 2)), IMAGE),
    "split": (lambda x: [tf.concat(tf.split(x, 2, -1)[::-1], 1), *tf.split(x, [2, -1], 1)], IMAGE),
    "split with a spare part": (lambda x: tf.split(x, 4, -1)[2] * 2, IMAGE),
    "split with an empty part": (lambda x: tf.subtract(*tf.split(x, [4, 4, -1], -1)[:2]), SEQUENCE),
    "classes repeated by a resize": (
        lambda x: tf.raw_ops.ResizeNearestNeighbor(images=tf.cast(x > 0, tf.int32), size=[2 * n for n in x.shape[1:3]]),
        IMAGE,
    ),
    "stack": (lambda x: tf.stack(tf.unstack(x, axis=1)[::2], -1), SEQUENCE),
    "tile": (lambda x: [tf.tile(x, (1, 2, 3)), tf.broadcast_to(x, (2, 6, 8))], SEQUENCE),
    "repeat": (lambda x: tf.repeat(tf.repeat(x, 2, 1), 2, 2), IMAGE),
    "shuffle": (lambda x: tf.reshape(tf.transpose(tf.reshape(x, (1, 9, 8, 2, 2)), (0, 1, 2, 4, 3)), IMAGE), IMAGE),
    "rank 5": (lambda x: tf.reduce_mean(nn.softmax(tf.sigmoid(x) * x + weights(3)), 2), VOLUME),
    "rank 5 maxima": (lambda x: [tf.maximum(tf.exp(x), weights(6, 1, 3)), tf.sqrt(positive(x)) / 3], VOLUME),
    "rank 5 reductions": (lambda x: [tf.reduce_max(x, (1, 2)), tf.argmax(x, -1), nn.log_softmax(x)], VOLUME),
    "rank 5 mirror": (lambda x: tf.pad(x, [[0, 0], [1, 1], [2, 1], [1, 1], [0, 0]], "REFLECT"), VOLUME),
    "rank 6 mean": (lambda x: tf.reduce_mean(tf.reshape(x, (1, 4, 2, 4, 2, 4)), (2, 4)), EVEN),
    "rank 6 stack": (lambda x: tf.reshape(tf.stack([x, x * 2], 3), (1, 4, 6, 10, 3)), VOLUME),
    "rank 5 moves": (lambda x: tf.concat([tf.pad(x, [[0, 0], *[[1, 1]] * 3, [0, 0]])[:, 2:, :6, 1:6], x], -1), VOLUME),
    "rank 6": (lambda x: moved(x, (2, 2, 2, 4, 2, 4), lambda y: tf.transpose(y, (0, 3, 1, 5, 2, 4)), (16, 16)), EVEN),
    "rank 6 tile": (lambda x: moved(x, (1, 8, 1, 8, 1, 4), lambda y: tf.tile(y, (1, 1, 2, 1, 3, 1)), (16, 96)), EVEN),
    "fake quant": (lambda x: raw.FakeQuantWithMinMaxVars(inputs=x, min=-0.7, max=0.9) * 2, IMAGE),
    "fake quant narrow": (lambda x: raw.FakeQuantWithMinMaxArgs(inputs=x, min=-0.7, max=0.9, narrow_range=True), IMAGE),
    "fake quant 4 bits": (lambda x: raw.FakeQuantWithMinMaxArgs(inputs=x, min=0.1, max=0.9, num_bits=4), IMAGE),
    "fake quant weights": (lambda x: x @ per_channel(weights(8, 2), [-1.0, -2.0], [1.0, 3.0]), ROWS),
}  # fmt: skip
