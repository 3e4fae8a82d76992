"""Time and memory of whole export processes: beside their peers, beside an earlier commit, and as the work grows.

python scripts/benchmark_export.py table RESNET50_PREFIX RESNET18_PREFIX PHOTOS
python scripts/benchmark_export.py peers RESNET50_PREFIX
python scripts/benchmark_export.py earlier RESNET18_PREFIX PHOTOS
python scripts/benchmark_export.py recurrent
python scripts/benchmark_export.py growth

`table` is the three after it in one run. Memory is the peak of the resident sizes of a process and all its children,
added up. Exits 1 if a limit is missed.
"""

import argparse
import compileall
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
EARLIER_COMMIT = "496f4f1"
POLL_SECONDS = 0.02
# Listing a process's children is slow enough to take time from it.
POLLS_PER_LISTING = 5
GROWTH = 10
# A small difference of two times is noisy. Quadratic growth would give 100.
LINEAR = 1.25 * GROWTH
LINEAR_IN_STEPS = 12
FLAT = 1.1
STEPS = 200
CALLS = 50
RECURRENT = ("lstm", "stateful")
RESNET_ENDS = ("--input", "input:1,224,224,3", "--output", "logits")
IMAGENET = ("--mean", "123.675,116.28,103.53", "--std", "58.395,57.12,57.375")
Row = list[object]


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds - other.seconds, self.gigabytes - other.gigabytes)


@dataclass(frozen=True)
class Command:
    """Python's arguments, which end with the flag for the output's path. Our package is the one in `root`."""

    arguments: Sequence[object]
    root: Path = ROOT


def export(model: Path, *options: object, root: Path = ROOT) -> Command:
    return Command(["-m", "export_sdk", "export", model, *options, "--out-dir"], root)


def measure(command: Command, wait: Callable[[psutil.Popen], int]) -> Cost:
    """`wait` returns the process's peak of bytes when it has ended."""
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as folder:
        arguments = [sys.executable, "-P", *map(str, command.arguments), str(Path(folder, "output"))]
        environment = os.environ | {"PYTHONPATH": str(command.root)}
        started = time.perf_counter()
        process = psutil.Popen(arguments, stdout=log, stderr=log, env=environment)
        peak = wait(process)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{arguments} failed:\n{log.read().decode(errors='replace')[-2000:]}")
        return Cost(time.perf_counter() - started, peak / 1e9)


def unwatched(process: psutil.Popen) -> int:
    process.wait()
    return 0


def peak_bytes(process: psutil.Popen) -> int:
    peak, polls, family = 0, 0, []
    while process.poll() is None:
        if polls % POLLS_PER_LISTING == 0:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
        peak, polls = max(peak, sum(map(resident_bytes, family))), polls + 1
        time.sleep(POLL_SECONDS)
    return peak


def resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def in_turns(commands: Sequence[Command], repeats: int) -> list[Cost]:
    """The median time of each, and its memory in one further run.

    Watching the memory takes a twentieth of a core, which only a process that fills every core would pay for.
    """
    rounds = [[measure(command, unwatched).seconds for command in commands] for _ in range(repeats)]
    print("Seconds in each round:", [[round(seconds, 1) for seconds in one] for one in rounds], flush=True)
    times = map(statistics.median, zip(*rounds, strict=True))
    peaks = (measure(command, peak_bytes).gigabytes for command in commands)
    return list(map(Cost, times, peaks))


def row(name: str, ours: Cost, base: Cost, time_limit: float | None, memory_limit: float | None) -> Row:
    pairs = [(ours.seconds / base.seconds, time_limit), (ours.gigabytes / base.gigabytes, memory_limit)]
    cells = [f"{ratio:.2f}" if limit is None else f"{ratio:.2f} ({limit:g})" for ratio, limit in pairs]
    is_met = all(limit is None or 0 < ratio <= limit for ratio, limit in pairs)
    return [name, ours, base, *cells, "met" if is_met else "MISSED"]


def peers(prefix: Path, repeats: int) -> list[Row]:
    ours = [export(prefix, *RESNET_ENDS, "--sample-count", 1, dlc) for dlc in ("--no-dlc", "--dlc")]
    freeze = ["-m", "tensorflow.python.tools.freeze_graph", "--input_meta_graph", f"{prefix}.meta"]
    freeze += ["--input_checkpoint", str(prefix), "--input_binary", "true"]
    freeze += ["--output_node_names", "logits", "--output_graph"]
    convert = ["-m", "tf2onnx.convert", "--checkpoint", f"{prefix}.meta", "--inputs", "input:0[1,224,224,3]"]
    convert += ["--outputs", "logits:0", "--opset", "17", "--output"]
    costs = in_turns([ours[0], Command(freeze), ours[1], Command(convert)], repeats)
    return [
        row("ResNet-50, `--no-dlc`, against `freeze_graph`", *costs[:2], 1.0, None),
        row("ResNet-50, everything, against `tf2onnx.convert`", *costs[2:], 0.6, 0.3),
    ]


def earlier(prefix: Path, photos: Path, work: Path, repeats: int) -> list[Row]:
    archive, old_root = work / "earlier.tar", work / "earlier"
    subprocess.run(["git", "archive", "--output", archive, EARLIER_COMMIT], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, old_root)
    compile_package(old_root)
    options = (*RESNET_ENDS, "--samples", photos, *IMAGENET, "--dlc")
    costs = in_turns([export(prefix, *options, root=root) for root in (ROOT, old_root)], repeats)
    return [row(f"ResNet-18, photos, everything, against commit {EARLIER_COMMIT}", *costs, 0.7, None)]


def compile_package(root: Path) -> None:
    """As installing does, and has done for the peers."""
    compileall.compile_dir(root / "export_sdk", quiet=1)


def write_recurrent(kind: str, steps: int, path: str) -> None:
    """`lstm` takes a sequence whole; `stateful` keeps 0.5 MB of state from call to call."""
    import keras

    keras.utils.set_random_seed(0)
    is_stateful = kind == "stateful"
    x = keras.Input(batch_shape=(256 if is_stateful else 1, steps, 16), name="x")
    keras.Model(x, keras.layers.LSTM(256 if is_stateful else 64, stateful=is_stateful)(x)).save(path)


def write_model(kind: str, size: int, prefix: str) -> None:
    """`wide` has size MB of weights; `deep` is a chain of size nodes; `image` takes a photo."""
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(
            tf.float32, {"wide": [None, 1581], "deep": [None, 8], "image": [None, 224, 224, 3]}[kind], "x"
        )
        if kind == "wide":
            for layer in range(size // 10):
                x = tf.tanh(
                    x @ tf.get_variable(f"w{layer}", [1581, 1581], initializer=tf.glorot_uniform_initializer(layer))
                )
        elif kind == "deep":
            step = tf.convert_to_tensor(tf.get_variable("step", initializer=tf.fill([8], 0.1)))
            for _ in range(size // 2):
                x = tf.tanh(x + step)
        else:
            x = tf.nn.conv2d(x, tf.get_variable("kernel", [3, 3, 3, 4]), 2, "SAME")
        tf.identity(x, name="y")
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix)


def written(kind: str, size: int, work: Path) -> Path:
    """By another process, so that this one holds no TensorFlow."""
    path = work / f"{kind}{size}" / ("model.keras" if kind in RECURRENT else "model")
    path.parent.mkdir()
    subprocess.run([sys.executable, __file__, "write", kind, str(size), path], check=True, capture_output=True)
    return path


def frozen_only(kind: str, size: int, work: Path) -> Command:
    return export(written(kind, size, work), "--no-dlc", "--sample-count", 1)


def recurrent(work: Path, repeats: int) -> list[Row]:
    # Starting up costs more than a small model does, and would hide any growth.
    start, large, small = in_turns([frozen_only("lstm", steps, work) for steps in (2, STEPS * GROWTH, STEPS)], repeats)
    model = written("stateful", 1, work)
    calls = in_turns([export(model, "--dlc", "--sample-count", count) for count in (CALLS * GROWTH, CALLS)], 1)
    steps = f"An LSTM up to `model.pb`, {STEPS * GROWTH:,} steps against {STEPS}"
    return [
        row(steps, large, small, LINEAR_IN_STEPS, None),
        row(
            f"The same, less the {start.seconds:.1f} s of 2 steps", large - start, small - start, LINEAR_IN_STEPS, None
        ),
        row(f"A stateful LSTM, everything, {CALLS * GROWTH:,} calls against {CALLS}", *calls, None, FLAT),
    ]


def growth(work: Path, repeats: int) -> list[Row]:
    (start,) = in_turns([frozen_only("deep", 2, work)], repeats)
    print(f"A model of two nodes takes {start}. The first two rows leave that out.\n")

    def pair(kind: str, size: int) -> list[Cost]:
        (large,) = in_turns([frozen_only(kind, size * GROWTH, work)], 1)
        (small,) = in_turns([frozen_only(kind, size, work)], repeats)
        return [large - start, small - start]

    image = written("image", 1, work)
    samples = in_turns([export(image, "--dlc", "--sample-count", count) for count in (50 * GROWTH, 50)], 1)
    return [
        row("1 GB of weights against 100 MB", *pair("wide", 100), LINEAR, LINEAR),
        row("50,000 nodes against 5,000", *pair("deep", 5_000), LINEAR, LINEAR),
        row("500 samples against 50, with the DLC", *samples, LINEAR, FLAT),
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    paths = {"table": ["resnet50", "resnet18", "photos"], "peers": ["resnet50"], "earlier": ["resnet18", "photos"]}
    for name in (*paths, "recurrent", "growth"):
        part = parts.add_parser(name)
        part.add_argument("--repeats", type=int, default=3)
        for path in paths.get(name, ()):
            part.add_argument(path, type=Path)
    return parser.parse_args()


def main() -> int:
    if sys.argv[1:2] == ["write"]:
        kind, size, path = sys.argv[2:]
        (write_recurrent if kind in RECURRENT else write_model)(kind, int(size), path)
        return 0
    options, rows = parse_options(), []
    compile_package(ROOT)
    with tempfile.TemporaryDirectory() as folder:
        if options.part in ("table", "peers"):
            rows += peers(options.resnet50, options.repeats)
        if options.part in ("table", "earlier"):
            rows += earlier(options.resnet18, options.photos, Path(folder), options.repeats)
        if options.part in ("table", "recurrent"):
            rows += recurrent(Path(folder), options.repeats)
        if options.part == "growth":
            rows += growth(Path(folder), options.repeats)
    print(tabulate(rows, ["Case", "Ours", "Against", "Time (at most)", "Memory (at most)", "Limit"], "github"))
    return any(line[-1] != "met" for line in rows)


if __name__ == "__main__":
    sys.exit(main())
