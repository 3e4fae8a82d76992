"""Imports TensorFlow without Keras, which most sources never need."""

import gc
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from export_sdk.system.progress import Pulse

# TensorFlow ends by importing this if it can, and with it Keras and whichever of pandas, SciPy and JAX are installed.
_EAGER_KERAS = "keras.src.optimizers"


def import_tensorflow_alone() -> None:
    """Keras then loads when it is first used. Does nothing where another thread might be importing Keras."""
    working = [thread for thread in threading.enumerate() if not isinstance(thread, Pulse)]
    if sys.modules.keys() & {"tensorflow", "keras"} or len(working) > 1:
        return
    sys.modules[_EAGER_KERAS] = None  # type: ignore[assignment]
    try:
        with _without_collecting():
            importlib.import_module("tensorflow")
    finally:
        del sys.modules[_EAGER_KERAS]


@contextmanager
def _without_collecting() -> Iterator[None]:
    """For a block whose objects nearly all stay. A caller's own settings of the collector are left alone."""
    if not gc.isenabled() or gc.get_freeze_count():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # This moves them to the oldest generation without a look at each.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
