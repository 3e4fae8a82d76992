"""Writes Keras's MobileNetV2 for 224 x 224 with trained weights, for benchmarks.

    python scripts/make_mobilenet.py mobilenet.keras

The weights are timm's mobilenetv2_100.ra_in1k (Apache-2.0), from Hugging Face. They take ImageNet's mean and std.
"""

import sys
from collections.abc import Iterator

import keras
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

BLOCKS_IN_STAGE = (1, 2, 3, 4, 3, 3, 1)
TIMM_EPSILON = 1e-5


def timm_layers() -> Iterator[str]:
    """In running order, which is Keras's too."""
    yield from ("conv_stem", "bn1")
    for stage, count in enumerate(BLOCKS_IN_STAGE):
        steps = (
            ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3") if stage else ("conv_dw", "bn1", "conv_pw", "bn2")
        )
        yield from (f"blocks.{stage}.{block}.{step}" for block in range(count) for step in steps)
    yield from ("conv_head", "bn2", "classifier")


def main(path: str) -> None:
    weights = load_file(hf_hub_download("timm/mobilenetv2_100.ra_in1k", "model.safetensors"))
    model = keras.applications.MobileNetV2(weights=None)
    for layer, name in zip((layer for layer in model.layers if layer.weights), timm_layers(), strict=True):
        first = weights[f"{name}.weight"]
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.epsilon = TIMM_EPSILON
            layer.set_weights([first, *(weights[f"{name}.{part}"] for part in ("bias", "running_mean", "running_var"))])
        elif isinstance(layer, keras.layers.Dense):
            layer.set_weights([first.T, weights[f"{name}.bias"]])
        elif isinstance(layer, keras.layers.DepthwiseConv2D):
            layer.set_weights([first.transpose(2, 3, 0, 1)])
        else:
            layer.set_weights([first.transpose(2, 3, 1, 0)])
    model.save(path)


if __name__ == "__main__":
    main(sys.argv[1])
