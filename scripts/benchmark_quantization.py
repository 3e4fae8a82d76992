"""Holds quantisation to its targets on Qualcomm's emulator, and prints the tables of docs/quantization.md.

    python scripts/benchmark_quantization.py --quick          all but ResNet-18
    python scripts/benchmark_quantization.py RESNET18_CKPT    everything

The models and data are read from --shared. Exit status 1 if a target is missed.
"""

import argparse
import json
import logging
import os
import shutil
import statistics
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
from export_sdk.bundle.samples import read_samples
from export_sdk.feeds.load import load_samples
from export_sdk.graph.ir import with_port
from export_sdk.options.files import make_config
from export_sdk.parity.verdict import QUANTISED_MARK, judge
from export_sdk.qualcomm.chips import find_chip
from export_sdk.qualcomm.native.hexagon import HexagonRunner
from export_sdk.records import Hop
from export_sdk.runners.onnx import cpu_session

RESNET = "ResNet-18"
PREPROCESSING: dict[str, dict[str, Any]] = {
    RESNET: {"scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "arm-mobilenet-pb": {"scale": 1 / 127.5, "mean": (1.0,)},
    "tinymaix-vww-h5": {"scale": 1 / 255},
    "mlperf-resnet8-h5": {},
    "fsrcnn-x2-ckpt": {"scale": 1 / 255},
}
MEDIAN_GAIN_DB = 3.0
WORST_GAIN_DB = -0.5


@dataclass(frozen=True)
class Row:
    case: str
    target: str
    measured: str
    met: bool


def hexagon_hop(result: ExportResult) -> Hop:
    return next(hop for hop in result.manifest.parity if hop.name == "hexagon")


def worst_db(hop: Hop) -> float:
    """NaN, which meets no target, if the hop measured nothing."""
    figures = [output.sqnr_db for output in hop.outputs]
    return float(np.min([np.nan if figure is None else figure for figure in figures or [None]]))


def raised_layers(result: ExportResult) -> int:
    layers = (result.manifest.quantization or {})["layers"]
    return sum(layer["precision"] != "w8a8" and layer["op"] != "Placeholder" for layer in layers)


class Bench:
    def __init__(self, shared: Path, resnet: Path | None, first: int, work: Path) -> None:
        self._shared, self._work = shared, work
        self._models: dict[str, dict[str, Any]] = {
            model["name"]: {
                "model": shared / "models" / model["path"],
                "inputs": [f"{spec['name']}:{','.join(map(str, spec['shape']))}" for spec in model["inputs"]],
                "outputs": model["outputs"],
            }
            for model in json.loads((shared / "models" / "index.json").read_text("utf-8"))
        }
        self._models[RESNET] = {"model": resnet, "inputs": ["input:1,224,224,3"], "outputs": ["logits"]}
        self._photos = {"samples": work / "judged", "calibration": work / "calibration"}
        for index, photo in enumerate(sorted((shared / "data" / "photos").glob("*.jpg"))):
            folder = self._photos["samples" if index % 4 == first else "calibration"]
            folder.mkdir(exist_ok=True)
            shutil.copy(photo, folder)

    def export(self, name: str, **options: Any) -> ExportResult:
        print(f"{name}, {options['precision']}", file=sys.stderr)
        return export_sdk.export(**self._models[name], **options, dlc=True, out_dir=self._work / "bundle")

    def export_with_photos(self, name: str, **options: Any) -> ExportResult:
        return self.export(name, **self._photos, **PREPROCESSING[name], **options)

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

    def stock_and_ours(self, name: str) -> tuple[float, float]:
        """The worst sample's SQNR on the emulator. Both start from one model.onnx and the same photos."""
        result = self.export_with_photos(name, precision="w8a8")
        config = make_config(None, **PREPROCESSING[name])
        calibration = load_samples(config, result.manifest.inputs, self._photos["calibration"])
        stock = self._work / "stock.onnx"
        quantize_stock(result.bundle / "model.onnx", stock, iter(calibration))
        samples, expected = read_samples(result.bundle, result.manifest)
        outputs = [output.name for output in result.manifest.outputs]
        with HexagonRunner(stock, find_chip(config.soc).soc_model, config.emulator_timeout) as runner:
            hop = judge("stock", expected, (runner.run(feed, outputs) for feed in samples), QUANTISED_MARK)
        return worst_db(hop), worst_db(hexagon_hop(result))

    def resnet_auto(self) -> Iterator[Row]:
        float_size = (self.export_with_photos(RESNET, precision="float").bundle / "model.dlc").stat().st_size
        started = time.monotonic()
        result = self.export_with_photos(RESNET, precision="auto", min_sqnr=32)
        seconds, hop = time.monotonic() - started, hexagon_hop(result)
        size = next(result.bundle.glob("*.dlc")).stat().st_size
        case = f"{RESNET}, auto, 32 dB"
        measured = f"{worst_db(hop):.1f} dB, layers raised: {raised_layers(result)}"
        yield Row(case, "passes", measured, hop.status == "passed")
        measured = f"{size / float_size:.1%}: {size / 1e6:.1f} of {float_size / 1e6:.1f} MB"
        yield Row(case, "at most 30% of the float DLC's size", measured, size <= 0.3 * float_size)
        yield Row(case, "under 600 s on 2 cores", f"{seconds:.0f} s on {os.cpu_count()}", seconds < 600)


def quantize_stock(source: Path, destination: Path, feeds: Iterator[dict[str, np.ndarray]]) -> None:
    """ONNX Runtime's recipe for QNN, per channel and min-max, after its own graph optimisation."""
    optimized = destination.with_suffix(".float.onnx")
    cpu_session(str(source), save_as=str(optimized))
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            feed = next(feeds, None)
            return feed and {with_port(name): value for name, value in feed.items()}

    config = get_qnn_qdq_config(optimized, Reader(), weight_type=QuantType.QInt8, per_channel=True)
    logging.disable(logging.WARNING)
    quantize(optimized, destination, config)
    logging.disable(logging.NOTSET)


def comparison_rows(gains: list[float]) -> Iterator[Row]:
    case = f"w8a8 against stock, {len(gains)} of {len(PREPROCESSING)} models"
    median, least = statistics.median(gains), float(np.min(gains))
    yield Row(case, f"median gain at least {MEDIAN_GAIN_DB:g} dB", f"{median:+.1f} dB", median >= MEDIAN_GAIN_DB)
    yield Row(case, f"least gain at least {WORST_GAIN_DB:g} dB", f"{least:+.1f} dB", least >= WORST_GAIN_DB)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("resnet", nargs="?", type=Path, help="the ResNet-18 checkpoint that make_resnet.py writes")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--first", type=int, choices=range(4), default=0, help="the first of every fourth photo")
    options = parser.parse_args()
    if options.resnet is None and not options.quick:
        parser.error("give the ResNet-18 checkpoint, or --quick")
    if not (options.shared / "models").is_dir():
        parser.error(f"{options.shared} does not hold the models: give --shared")
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(options.shared, options.resnet, options.first, Path(work))
        rows = [*bench.traps(), *bench.digits()]
        pairs = {name: bench.stock_and_ours(name) for name in PREPROCESSING if name != RESNET or not options.quick}
        rows += comparison_rows([ours - stock for stock, ours in pairs.values()])
        rows += [] if options.quick else bench.resnet_auto()
    table = [(row.case, row.target, row.measured, "yes" if row.met else "NO") for row in rows]
    print(tabulate(table, ("Case", "Target", "Measured", "Met"), "github"), end="\n\n")
    figures = [(name, stock, ours, ours - stock) for name, (stock, ours) in pairs.items()]
    print(tabulate(figures, ("Model", "Stock, dB", "Ours, dB", "Gain, dB"), "github", floatfmt=".1f"))
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
