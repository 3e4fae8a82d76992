"""Time and memory of whole export processes: beside their peers, and as weights, nodes and samples grow.

python scripts/benchmark_export.py peers RESNET50_PREFIX
python scripts/benchmark_export.py growth

Memory is the peak of the resident sizes of a process and all its children, added up. Exits 1 if a limit is missed.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from tabulate import tabulate

POLL_SECONDS = 0.02
GROWTH = 10
# A small difference of two times is noisy. Quadratic growth would give 100.
LINEAR = 1.25 * GROWTH
FLAT = 1.1


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def measure(*arguments: object) -> Cost:
    with tempfile.TemporaryFile() as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
            time.sleep(POLL_SECONDS)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{arguments} failed:\n{log.read().decode(errors='replace')[-2000:]}")
        return Cost(time.perf_counter() - started, peak / 1e9)


def median(costs: list[Cost]) -> Cost:
    return Cost(statistics.median(c.seconds for c in costs), statistics.median(c.gigabytes for c in costs))


def row(name: str, ours: Cost, base: Cost, time_limit: float, memory_limit: float) -> list[object]:
    ratios = ours.seconds / base.seconds, ours.gigabytes / base.gigabytes
    verdict = "met" if ratios[0] <= time_limit and ratios[1] <= memory_limit else "MISSED"
    return [name, ours, base, f"{ratios[0]:.2f} ({time_limit:g})", f"{ratios[1]:.2f} ({memory_limit:g})", verdict]


def peers(prefix: Path, work: Path, repeats: int) -> list[list[object]]:
    export = ["-m", "export_sdk", "export", prefix, "--input", "input:1,224,224,3", "--output", "logits"]
    export += ["--sample-count", 1, "--out-dir", work / "bundle"]
    freeze = ["-m", "tensorflow.python.tools.freeze_graph", "--input_meta_graph", f"{prefix}.meta"]
    freeze += ["--input_checkpoint", prefix, "--input_binary", "true", "--output_node_names", "logits"]
    convert = ["-m", "tf2onnx.convert", "--checkpoint", f"{prefix}.meta", "--inputs", "input:0[1,224,224,3]"]
    convert += ["--outputs", "logits:0", "--opset", 17, "--output", work / "peer.onnx"]
    commands = [[*export, "--no-dlc"], [*freeze, "--output_graph", work / "peer.pb"], [*export, "--dlc"], convert]
    rounds = [[measure(*command) for command in commands] for _ in range(repeats)]
    costs = [median(list(column)) for column in zip(*rounds, strict=True)]
    return [
        row("`export --no-dlc` against `freeze_graph`", *costs[:2], 1.5, 1.5),
        row("`export` against `tf2onnx.convert`", *costs[2:], 0.8, 0.35),
    ]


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


def growth(work: Path) -> list[list[object]]:
    def export(kind: str, size: int, samples: int = 1, dlc: str = "--no-dlc", repeats: int = 1) -> Cost:
        prefix = work / kind / "model"
        subprocess.run([sys.executable, __file__, "write", kind, str(size), prefix], check=True, capture_output=True)
        command = ["-m", "export_sdk", "export", prefix, dlc, "--sample-count", samples, "--out-dir", work / "bundle"]
        return median([measure(*command) for _ in range(repeats)])

    # Starting up costs more than a small model does, and would hide any growth.
    start = export("deep", 2, repeats=3)
    print(f"A model of two nodes takes {start}. The first two rows leave that out.\n")

    def pair(kind: str, size: int) -> list[Cost]:
        costs = export(kind, size * GROWTH), export(kind, size, repeats=3)
        return [Cost(cost.seconds - start.seconds, cost.gigabytes - start.gigabytes) for cost in costs]

    samples = [export("image", 1, count, "--dlc") for count in (50 * GROWTH, 50)]
    return [
        row("1 GB of weights against 100 MB", *pair("wide", 100), LINEAR, LINEAR),
        row("50,000 nodes against 5,000", *pair("deep", 5_000), LINEAR, LINEAR),
        row("500 samples against 50, with the DLC", *samples, LINEAR, FLAT),
    ]


def main() -> int:
    if sys.argv[1:2] == ["write"]:
        write_model(sys.argv[2], int(sys.argv[3]), sys.argv[4])
        return 0
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    beside = parts.add_parser("peers")
    beside.add_argument("prefix", type=Path)
    beside.add_argument("--repeats", type=int, default=3)
    parts.add_parser("growth")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        rows = peers(options.prefix, work, options.repeats) if options.part == "peers" else growth(work)
    print(tabulate(rows, ["Case", "Ours", "Against", "Time (at most)", "Memory (at most)", "Limit"], "github"))
    return any(line[-1] != "met" for line in rows)


if __name__ == "__main__":
    sys.exit(main())
