"""Keras 2's cuDNN layers, which have no CPU kernel, as the plain layers that compute the same.

Keras converts the layout of their weights when it loads them into those.
"""

from typing import Any

import tf_keras


class _CuDNNLSTM:
    @staticmethod
    def from_config(config: dict[str, Any]) -> Any:
        return tf_keras.layers.LSTM.from_config(config | {"recurrent_activation": "sigmoid"})


class _CuDNNGRU:
    @staticmethod
    def from_config(config: dict[str, Any]) -> Any:
        return tf_keras.layers.GRU.from_config(config | {"recurrent_activation": "sigmoid", "reset_after": True})


PLAIN_LAYERS = {"CuDNNLSTM": _CuDNNLSTM, "CuDNNGRU": _CuDNNGRU}
