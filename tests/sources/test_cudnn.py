import json

import h5py
import numpy as np
import pytest
import tf_keras

from tests.building import assert_close, exported_result, noise, prepared

UNITS, FEATURES = 3, 4
PLAIN_ONLY = ("activation", "recurrent_activation", "use_bias", "dropout", "recurrent_dropout", "implementation")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def as_cudnn_computes(kind, frames, kernel, recurrent, bias):
    """By the equations of cuDNN's manual, on matrices of one row for each unit."""
    gates = 4 if kind == "LSTM" else 3
    w = [part.reshape(UNITS, FEATURES) for part in np.split(kernel, gates, 1)]
    r, (b_w, b_r) = np.split(recurrent, gates, 1), bias.reshape(2, gates, UNITS)
    h = c = np.zeros(UNITS, np.float32)
    for x in frames:
        of_x, of_h = ([m @ v + b for m, b in zip(ms, bs, strict=True)] for ms, v, bs in ((w, x, b_w), (r, h, b_r)))
        first, second = (sigmoid(of_x[at] + of_h[at]) for at in (0, 1))
        if kind == "LSTM":
            c = second * c + first * np.tanh(of_x[2] + of_h[2])
            h = sigmoid(of_x[3] + of_h[3]) * np.tanh(c)
        else:
            h = first * h + (1 - first) * np.tanh(of_x[2] + second * of_h[2])
    return h[None]


def saved_as_cudnn(path, kind):
    """No CPU can build such a layer, so the file of a plain one is given its config and weights."""
    tf_keras.Sequential([getattr(tf_keras.layers, kind)(UNITS, input_shape=(5, FEATURES), name="rnn")]).save(path)
    width = UNITS * (4 if kind == "LSTM" else 3)
    weights = [noise(FEATURES, width), noise(UNITS, width), noise(2 * width)]
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        layer = config["config"]["layers"][-1]
        layer["class_name"] = f"CuDNN{kind}"
        layer["config"] = {
            key: value for key, value in layer["config"].items() if key not in (*PLAIN_ONLY, "reset_after")
        }
        file.attrs["model_config"] = json.dumps(config)
        group = file["model_weights/rnn"]
        for name, value in zip(group.attrs["weight_names"], weights, strict=True):
            del group[name]
            group[name] = value
    return weights


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_cudnn_layer_gives_cudnns_values(tmp_path, kind):
    weights, x = saved_as_cudnn(tmp_path / "model.h5", kind), noise(1, 5, FEATURES)
    assert_close(exported_result(prepared(tmp_path / "model.h5"), x), as_cudnn_computes(kind, x[0], *weights))
