"""Imports TensorFlow without Keras, which most sources never need."""

import importlib
import sys
import threading

# TensorFlow ends by importing this if it can, and with it Keras and whichever of pandas, SciPy and JAX are installed.
_EAGER_KERAS = "keras.src.optimizers"


def import_tensorflow_alone() -> None:
    """Keras then loads when it is first used. Does nothing where another thread might be importing Keras."""
    if sys.modules.keys() & {"tensorflow", "keras"} or threading.active_count() > 1:
        return
    sys.modules[_EAGER_KERAS] = None  # type: ignore[assignment]
    try:
        importlib.import_module("tensorflow")
    finally:
        del sys.modules[_EAGER_KERAS]
