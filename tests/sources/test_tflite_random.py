"""Small random Keras models, converted three ways. TFLITE_MODELS lengthens the run."""

import os
import random

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers

import export_sdk
from export_sdk.graph import protos
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import noise
from tests.tflite_files import convert, in_float16, in_integers, interpreted

MODELS = int(os.environ.get("TFLITE_MODELS", "5"))
# Later layers enlarge a step that was rounded the other way. The interpreter's own two sets of kernels differ as much.
MOST_STEPS_OFF, USUAL_STEPS_OFF = 11, 1


def random_block(chance, x):
    width = chance.choice([4, 6, 8])
    window = {"kernel_size": chance.choice([1, 3, (3, 2)]), "padding": "same", "use_bias": chance.random() < 0.7}
    window |= {"activation": chance.choice([None, "relu", tf.nn.relu6, "tanh"]), "bias_initializer": "random_normal"}
    blocks = [
        lambda: layers.Conv2D(width, strides=chance.choice([1, 2]), **window)(x),
        lambda: layers.Conv2D(width, dilation_rate=2, **window)(x),
        lambda: layers.DepthwiseConv2D(depth_multiplier=chance.choice([1, 2]), **window)(x),
        lambda: layers.Conv2DTranspose(width, strides=2, **window)(x),
        lambda: layers.BatchNormalization(moving_mean_initializer="random_normal")(layers.Conv2D(width, 1)(x)),
        lambda: chance.choice([layers.MaxPool2D, layers.AveragePooling2D])(padding="same")(x),
        lambda: chance.choice([layers.Add, layers.Concatenate])()([x, layers.Conv2D(x.shape[-1], **window)(x)]),
        lambda: x * layers.Dense(x.shape[-1], "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x)),
        lambda: layers.UpSampling2D(interpolation=chance.choice(["nearest", "bilinear"]))(x),
        lambda: layers.PReLU("random_normal", shared_axes=[1, 2])(layers.ZeroPadding2D(((0, 1), (1, 0)))(x)),
    ]
    return chance.choice(blocks)()


def random_model(seed):
    chance = random.Random(seed)
    tf_keras.utils.set_random_seed(seed)
    given = tf_keras.Input((chance.randint(6, 12), chance.randint(6, 12), chance.choice([1, 3])), batch_size=1)
    x = layers.Conv2D(4, 3)(given)
    for _ in range(chance.randint(2, 4)):
        x = random_block(chance, x)
    if chance.random() < 0.6:
        x = layers.Dense(5, chance.choice([None, "softmax"]))(layers.Flatten()(x))
    return tf_keras.Model(given, x)


@pytest.mark.parametrize("form", ["float", "float16", "int8"])
@pytest.mark.parametrize("seed", range(MODELS))
def test_an_export_equals_the_interpreter(tmp_path, seed, form):
    model = random_model(seed)
    examples = [noise(*model.input_shape, seed=index) for index in range(16)]
    ends = [tf.int8, tf.uint8][seed % 2]
    settings = {"float": {}, "float16": in_float16(), "int8": in_integers(examples, ends)}[form]
    path = convert(tmp_path / "m.tflite", model, examples[0], **settings)

    result = export_sdk.export(path, out_dir=tmp_path / "out", dlc=False)

    assert result.passed, result.manifest.parity[0].reason
    (given,), (output,) = result.manifest.inputs, result.manifest.outputs
    x = examples[0] if form != "int8" else (examples[0] * 127 + ends.min + 128).astype(ends.as_numpy_dtype)
    with TensorFlowRunner(protos.read(result.bundle / "model.pb")) as runner:
        actual = runner.run({given.name: x}, [output.name])[output.name]
    expected = interpreted(path, [[x]])[0][output.source]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    errors = np.abs(actual.astype(float) - expected)
    assert errors.max() <= (MOST_STEPS_OFF if form == "int8" else 1e-5 * np.abs(expected).max())
    assert form != "int8" or errors.mean() <= USUAL_STEPS_OFF
