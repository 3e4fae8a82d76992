import numpy as np
import pytest
from PIL import Image

from export_sdk.errors import InputError
from export_sdk.feeds.load import load_samples
from export_sdk.options.config import ExportConfig
from export_sdk.records import Endpoint


def tensor(name="x", shape=(1, 4, 4, 3), dtype="float32", source=None):
    return Endpoint(name, source or f"{name}:0", shape, dtype)


X = tensor()
PAIR = (tensor("left"), tensor("right"))


def load(path, *inputs, **options):
    return load_samples(ExportConfig(samples=path, **options), inputs or (X,))


def values(path, *inputs, **options):
    """Every sample of the first input, in one array."""
    name = (inputs or (X,))[0].name
    return np.stack([sample[name] for sample in load(path, *inputs, **options)])


def refusal(path, *inputs, **options):
    with pytest.raises(InputError) as caught:
        list(load(path, *inputs, **options))
    assert caught.value.fix
    return str(caught.value)


def picture(path, pixels, **options):
    """Saved by Pillow, so that OpenCV's idea of the channels is not compared with itself."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def flat(color, height=4, width=4):
    return np.full((height, width, len(color)), color, np.uint8)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def raw(path, value, shape=X.shape):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.full(shape, value, "<f4").tofile(path)
    return path


def firsts(samples, name="x"):
    return [sample[name].flat[0] for sample in samples]
