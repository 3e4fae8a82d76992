"""Holds quantisation to its targets on Qualcomm's emulator, and prints the tables of docs/benchmarks.md.

    python scripts/benchmark_quantization.py RESNET18_CKPT MOBILENET_KERAS    everything
    python scripts/benchmark_quantization.py --quick                          without those two, and with two seeds

The other models, the data and check_quant.py are read from --shared. Exit status 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

import export_sdk
from export_sdk.api.export import ExportResult
from export_sdk.bundle.manifest import read_manifest
from export_sdk.bundle.samples import read_samples
from export_sdk.parity.metrics import measure
from export_sdk.pipeline.vendor_verdict import stored_stages
from export_sdk.records import Hop
from export_sdk.runners.overridden import OverriddenRunner

IMAGENET: dict[str, Any] = {"scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# What no change may fall below, in check_quant.py with its default seed.
FLOORS_DB = {
    "arm-mobilenet-pb": 16.7,
    "tinymaix-vww-h5": 34.5,
    "mlperf-resnet8-h5": 34.4,
    "fsrcnn-x2-ckpt": 39.7,
    "cifar-ckpt": 40.6,
}
MEDIAN_GAIN_DB = 9.0
VENDOR_GAP_DB = 1.0
MOST_RAISED = 0.25


@dataclass(frozen=True)
class Row:
    case: str
    target: str
    measured: str
    met: bool


@dataclass(frozen=True)
class Comparison:
    """SQNR in dB at w8a8: ONNX Runtime's quantiser and ours on the emulator, and the vendor's two files simulated."""

    model: str
    stock: float
    ours: float
    vendor: float

    @property
    def gain(self) -> float:
        return self.ours - self.stock


def hexagon_hop(result: ExportResult) -> Hop:
    return next(hop for hop in result.manifest.parity if hop.name == "hexagon")


def worst_db(hop: Hop) -> float:
    """NaN, which meets no target, if the hop measured nothing."""
    figures = [output.sqnr_db for output in hop.outputs]
    return float(np.min([np.nan if figure is None else figure for figure in figures or [None]]))


def raised_layers(result: ExportResult) -> int:
    layers = (result.manifest.quantization or {})["layers"]
    return sum(layer["precision"] != "w8a8" and layer["op"] != "Placeholder" for layer in layers)


def raised_share(result: ExportResult) -> float:
    return 1 - (result.manifest.quantization or {})["mac_share"].get("w8a8", 0.0)


class Bench:
    def __init__(self, shared: Path, work: Path) -> None:
        self._shared, self._work = shared, work
        self._photos = shared / "data" / "photos"
        self._models: dict[str, dict[str, Any]] = {
            model["name"]: {
                "model": shared / "models" / model["path"],
                "inputs": [f"{spec['name']}:{','.join(map(str, spec['shape']))}" for spec in model["inputs"]],
                "outputs": model["outputs"],
            }
            for model in json.loads((shared / "models" / "index.json").read_text("utf-8"))
        }

    def export(self, model: str | Path, **options: Any) -> ExportResult:
        """`model` is a file, or the name of a shared one."""
        print(f"{model}, {options['precision']}", file=sys.stderr)
        source = {"model": model} if isinstance(model, Path) else self._models[model]
        return export_sdk.export(**source, **options, dlc=True, out_dir=self._work / "bundle")

    def traps(self) -> Iterator[Row]:
        samples = self._work / "noise.npy"
        np.save(samples, np.random.default_rng(0).uniform(-1, 2, (64, 12, 12, 3)).astype(np.float32))
        result = self.export("trap-mixed-range", samples=samples, precision="w8a8")
        hop = hexagon_hop(result)
        failed = [output.slice.name if output.slice else output.name for output in hop.outputs if not output.passed]
        named = not result.passed and failed == ["scores/Sigmoid"] and "scores/Sigmoid" in hop.reason
        measured = f"{hop.status}: {', '.join(failed)} at {worst_db(hop):.1f} dB"
        yield Row("trap-mixed-range, w8a8", "fails and names the scores' slice", measured, named)
        for name, precision in (("trap-mixed-range", "auto"), ("trap-uneven-depthwise", "w8a8")):
            result = self.export(name, samples=samples, precision=precision)
            hop = hexagon_hop(result)
            measured = f"{worst_db(hop):.1f} dB, layers raised: {raised_layers(result)}"
            yield Row(f"{name}, {precision}", "passes", measured, hop.status == "passed")

    def digits(self) -> Iterator[Row]:
        name, digits = "tinymaix-mnist-resnet-h5", self._shared / "data" / "mnist-digits" / "mnist.npz"
        data = {"samples": digits, "labels": digits, "calibration": digits, "scale": 1 / 255}
        for soc in ("SM8650", "QCS6490"):
            hop = hexagon_hop(self.export(name, **data, precision="w8a8", max_accuracy_drop=0.5, soc=soc))
            measured = f"{hop.accuracy.before:.1f}% to {hop.accuracy.after:.1f}%" if hop.accuracy else hop.reason
            met = hop.status == "passed" and hop.samples == 500
            yield Row(f"{name}, w8a8, {soc}", "loses at most 0.5 points on 500 digits", measured, met)

    def seeds(self, count: int) -> Iterator[Row]:
        """The seed chooses which of the photos are judged."""
        name, data = "tinymaix-vww-h5", {"samples": self._photos, "scale": 1 / 255}
        results = [self.export(name, **data, precision="auto", soc="QCS6490", seed=seed) for seed in range(count)]
        case = f"{name}, auto, QCS6490, seeds 0 to {count - 1}"
        passes = sum(hexagon_hop(result).status == "passed" for result in results)
        yield Row(case, "passes with each", f"{passes} of {count}", passes == count)
        shares = list(map(raised_share, results))
        measured = ", ".join(f"{share:.0%}" for share in shares)
        yield Row(case, f"at most {MOST_RAISED:.0%} of the work raised", measured, max(shares) <= MOST_RAISED)

    def resnet(self, checkpoint: Path) -> Iterator[Row]:
        data = {"samples": self._photos, **IMAGENET}
        float_size = (self.export(checkpoint, **data, precision="float").bundle / "model.dlc").stat().st_size
        result = self.export(checkpoint, **data, precision="auto", min_sqnr=32)
        case, hop = "ResNet-18, auto, 32 dB", hexagon_hop(result)
        measured = f"{worst_db(hop):.1f} dB, layers raised: {raised_layers(result)}"
        yield Row(case, "passes", measured, hop.status == "passed")
        size = next(result.bundle.glob("*.dlc")).stat().st_size
        measured = f"{size / float_size:.1%}: {size / 1e6:.1f} of {float_size / 1e6:.1f} MB"
        yield Row(case, "at most 30% of the float DLC's size", measured, size <= 0.3 * float_size)

    def mobilenet(self, file: Path) -> Iterator[Row]:
        started = time.monotonic()
        result = self.export(file, samples=self._photos, **IMAGENET, precision="auto", soc="QCS6490")
        measured = f"{time.monotonic() - started:.0f} s for the export, on {os.cpu_count()} cores"
        measured += f"; {hexagon_hop(result).status}, {raised_share(result):.0%} of the work raised"
        has_ended = not (result.manifest.quantization or {})["search"]["timed_out"]
        yield Row("MobileNetV2, auto, QCS6490", "the search ends within the default limit", measured, has_ended)

    def comparisons(self) -> tuple[list[Comparison], Row]:
        """With the verdict of check_quant.py, which makes them."""
        kept = self._work / "compared"
        status = subprocess.call([sys.executable, self._shared / "check_quant.py", "--keep", kept], stdout=sys.stderr)
        found = []
        for name in FLOORS_DB:
            figures = json.loads((kept / name / "figures.json").read_text("utf-8"))
            found.append(Comparison(name, figures["stock"], figures["model.quant"], vendor_db(kept / name / "bundle")))
        return found, Row("check_quant.py", "passes", f"exit status {status}", status == 0)


def vendor_db(bundle: Path) -> float:
    """As check_quant.py measures, over all samples together, but of model.quant.pb under its overrides."""
    manifest = read_manifest(bundle)
    samples, expected = read_samples(bundle, manifest)
    name = manifest.outputs[0].name
    with OverriddenRunner(stored_stages(bundle, manifest)) as runner:
        actual = np.stack([runner.run(feed, [name])[name] for feed in samples])
    return measure(np.stack([outputs[name] for outputs in expected]), actual).sqnr_db


def comparison_rows(found: list[Comparison]) -> Iterator[Row]:
    case = f"w8a8, {len(found)} models"
    median = statistics.median(one.gain for one in found)
    yield Row(case, f"median gain at least {MEDIAN_GAIN_DB:g} dB", f"{median:+.1f} dB", median >= MEDIAN_GAIN_DB)
    spare = min(one.ours - FLOORS_DB[one.model] for one in found)
    yield Row(case, "none below its floor", f"the nearest is at {spare:+.1f} dB", spare >= 0)
    gap = max(abs(one.ours - one.vendor) for one in found)
    yield Row(case, f"the vendor's files within {VENDOR_GAP_DB:g} dB of ours", f"{gap:.1f} dB", gap <= VENDOR_GAP_DB)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("resnet", nargs="?", type=Path, help="the ResNet-18 checkpoint that make_resnet.py writes")
    parser.add_argument("mobilenet", nargs="?", type=Path, help="the file that make_mobilenet.py writes")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    options = parser.parse_args()
    if options.mobilenet is None and not options.quick:
        parser.error("give the ResNet-18 checkpoint and the MobileNetV2 file, or --quick")
    if not (options.shared / "models").is_dir():
        parser.error(f"{options.shared} does not hold the models: give --shared")
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(options.shared, Path(work))
        found, verdict = bench.comparisons()
        rows = [verdict, *comparison_rows(found), *bench.traps(), *bench.digits()]
        rows += bench.seeds(2 if options.quick else 8)
        if not options.quick:
            rows += [*bench.resnet(options.resnet), *bench.mobilenet(options.mobilenet)]
    figures = [(one.model, one.stock, one.ours, one.gain, one.vendor) for one in found]
    titles = "Model", "ONNX Runtime, dB", "Ours, dB", "Gain, dB", "The vendor's files, dB"
    print(tabulate(figures, titles, "github", floatfmt=".1f"), end="\n\n")
    table = [(row.case, row.target, row.measured, "yes" if row.met else "NO") for row in rows]
    print(tabulate(table, ("Case", "Target", "Measured", "Met"), "github"))
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
