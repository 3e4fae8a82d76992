"""What a Keras config means, where today's Keras would read it otherwise or the export does."""

from typing import Any

from export_sdk.errors import InputError
from export_sdk.sources.keras.description import as_entry, entries
from export_sdk.sources.keras.stored import Stored

RESAVE = "Load it in Keras 2.2 on the TensorFlow backend, which converts it, and save it there."


def refuse_theano(stored: Stored) -> None:
    kinds = (entry.kind for entry in entries(stored.description))
    if stored.backend == "theano" and any("conv" in kind.lower() for kind in kinds):
        raise InputError(f"{stored.path} was trained on Theano, whose convolutions flip their kernels.", RESAVE)


def keep_old_defaults(description: Any) -> None:
    """A GRU that does not state `reset_after` is older than that option, which is now on by default."""
    for entry in entries(description):
        if entry.kind in ("GRU", "GRUCell"):
            entry.settings.setdefault("reset_after", False)


def drop_mixed_precision(description: Any) -> bool:
    """Returns whether any layer had such a policy. Made in float32, the layers' constants are never rounded."""
    found = False
    for entry in entries(description):
        policy = entry.settings.get("dtype")
        name = inner.name if (inner := as_entry(policy)) else policy
        if name in ("mixed_float16", "mixed_bfloat16"):
            entry.settings["dtype"], found = "float32", True
    return found
