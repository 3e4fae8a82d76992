"""The classes that hold a model's weights."""

from export_sdk.sources.checkpoint.reader import Checkpoint
from export_sdk.sources.model import Weights

__all__ = ["Checkpoint", "Weights"]
