"""One `batch` of six small models for three chips, beside the 18 separate exports, as whole processes.

python scripts/benchmark_batch.py

CPU time is that of a process and all its children. Exits 1 if the batch takes over half of the exports' time.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

CHIPS = ("SM8550", "SM8650", "SM8750")
LIMIT = 0.5


def write_models(folder: Path) -> dict[str, Path]:
    """Classifiers of two to four convolutions, each as a checkpoint and as a Keras file."""
    import keras
    import tensorflow.compat.v1 as tf

    models = {}
    for depth in (2, 3, 4):
        keras.utils.set_random_seed(depth)
        layers = [keras.layers.Conv2D(16, 3, 2, "same", activation="relu") for _ in range(depth)]
        layers += [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10)]
        models[f"keras-{depth}"] = folder / f"keras-{depth}.keras"
        keras.Sequential([keras.Input((64, 64, 3)), *layers]).save(models[f"keras-{depth}"])

        with tf.Graph().as_default(), tf.Session() as session:
            tf.set_random_seed(depth)
            x = tf.placeholder(tf.float32, [None, 64, 64, 3], "image")
            for layer in range(depth):
                x = tf.nn.relu(tf.nn.conv2d(x, tf.get_variable(f"kernel{layer}", [3, 3, x.shape[3], 16]), 2, "SAME"))
            tf.matmul(tf.reduce_mean(x, [1, 2]), tf.get_variable("dense", [16, 10]), name="logits")
            session.run(tf.global_variables_initializer())
            models[f"checkpoint-{depth}"] = Path(tf.train.Saver().save(session, str(folder / f"{depth}" / "model")))
    return models


def seconds(*commands: list[object]) -> tuple[float, float]:
    """By the clock, and of the CPU."""
    before = os.times()
    for arguments in commands:
        done = subprocess.run(
            [sys.executable, "-m", "export_sdk", *map(str, arguments)], capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{arguments} failed:\n{done.stderr[-2000:]}")
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return after.elapsed - before.elapsed, cpu


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = write_models(folder)
        tables = {name: {"model": str(path)} for name, path in models.items()}
        file = folder / "batch.json"
        file.write_text(json.dumps({"soc": CHIPS, "dlc": True, "out_dir": "batch", "models": tables}))
        exports = [
            ["export", path, "--dlc", "--soc", chip, "--out-dir", folder / "apart" / name / chip]
            for name, path in models.items()
            for chip in CHIPS
        ]
        # The batch runs between the two halves, so that a drift in the machine's load hits both alike.
        first, together = seconds(*exports[::2]), seconds(["batch", file])
        second, unchanged = seconds(*exports[1::2]), seconds(["batch", file])
    apart = first[0] + second[0], first[1] + second[1]
    times = {f"{len(exports)} exports": apart, "`batch`": together, "`batch` again, unchanged": unchanged}
    rows = [
        [case, f"{clock:.1f} s", f"{cpu:.1f} s", f"{clock / apart[0]:.2f}", f"{cpu / apart[1]:.2f}"]
        for case, (clock, cpu) in times.items()
    ]
    print(tabulate(rows, ["Case", "Time", "CPU time", "Time ratio", "CPU ratio"], "github", disable_numparse=True))
    return together[0] > LIMIT * apart[0]


if __name__ == "__main__":
    sys.exit(main())
