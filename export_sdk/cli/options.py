"""The options that commands share. Each arrives under its ExportConfig field's name, as typed, or None if not given.

make_config parses and checks the values, so flags, config files and API calls get the same messages.
"""

import shlex
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from export_sdk.cli import output

Command = TypeVar("Command", bound=Callable[..., Any])


class _LastWithWarning(click.Option):
    """An option of one value, which says so when it is given several."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append")

    def handle_parse_result(self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]) -> Any:
        if given := opts.get(str(self.name)):
            if len(set(given)) > 1:
                several = f"`export {self.opts[0]} {shlex.quote(','.join(given))}` writes a bundle for each."
                output.progress(f"Warning: {self.opts[0]} is repeated, and only {given[-1]!r} counts. {several}")
            opts = {**opts, str(self.name): given[-1]}
        return super().handle_parse_result(ctx, opts, args)


def _value(flag: str, metavar: str, text: str) -> dict[str, Any]:
    return {"flag": flag, "metavar": metavar, "help": text}


def _repeated(flag: str, metavar: str, text: str) -> dict[str, Any]:
    return _value(flag, metavar, f"{text} Repeatable.") | {"multiple": True, "callback": lambda _, __, v: v or None}


def _switch(flag: str, text: str) -> dict[str, Any]:
    return {"flag": flag, "is_flag": True, "default": None, "help": text}


_OPTIONS = {
    "graph": _value("--graph", "FILE", "A GraphDef or a Keras JSON; MODEL gives only the weights."),
    "builder": _value("--builder", "MODULE:FUNCTION", "Build the graph from code; MODULE may be a .py path."),
    "signature": _value("--signature", "KEY", "The signature of a SavedModel."),
    "tag": _value("--tag", "TAG", "The graph of a SavedModel that holds several."),
    "trust_code": _switch("--trust-code", "Run code embedded in the model, such as Keras Lambda layers."),
    "custom_objects": _value("--custom-objects", "FILE.py|MODULE", "A Keras file's custom layers and functions."),
    "weights": _value("--weights", "raw|ema", "Freeze the weights or their moving averages. Default: raw."),
    "inputs": _repeated("--input", "NAME[:PORT][:DIMS]", "An input, such as input0:1,6,6,3; the graph is cut there."),
    "outputs": _repeated("--output", "NAME[:PORT]", "An output: a tensor, layer or signature key."),
    "consts": _repeated("--const", "NAME=VALUE", "Replace a tensor by a constant."),
    "batch_norm": _value("--batch-norm", "moving|batch", "Where training is baked in. Default: by the source."),
    "loops": _value("--loops", "unroll|keep", "keep: leave while loops in model.pb, with no DLC. Default: unroll."),
    "state": _value("--state", "carry|reset", "Variables that a call writes. Default: carry, where that is meant."),
    "state_pair": _repeated("--state-pair", "IN=OUT", "An output that is the next call's input, from zeros."),
    "stream": _switch("--stream", "Make a causal recurrent model take the steps of --input in each call."),
    "samples": _value("--samples", "PATH", "Images, .npy, .npz, .raw files or an input_list.txt. Default: random."),
    "sample_count": _value("--sample-count", "N", "How many random samples. Default: 4."),
    "seed": _value("--seed", "N", "The seed of random samples. Default: 0."),
    "input_range": _value("--input-range", "LOW,HIGH", "The range of random floats. Default: -1,1."),
    "color": _value("--color", "rgb|bgr|gray", "The channels of images. Default: rgb, or gray for one channel."),
    "resize": _value("--resize", "stretch|crop|letterbox", "How images get the input's size. Default: stretch."),
    "interpolation": _value(
        "--interpolation", "KIND", "Of that resize: bilinear (the default), tf1-bilinear, area, nearest, tf1-nearest."
    ),
    "scale": _value("--scale", "X", "An image becomes (pixel * scale - mean) / std. Default: 1; 1/255 works."),
    "mean": _value("--mean", "X[,X,X]", "One value, or one for each channel. Default: 0."),
    "std": _value("--std", "X[,X,X]", "One value, or one for each channel. Default: 1."),
    "labels": _value("--labels", "PATH", "Each sample's class: a file, or the folder of class subfolders."),
    "soc": _value("--soc", "NAME", "A part, name or PART:vHEXAGON:SOC_MODEL; `export` takes A,B too. Default: SM8650.")
    | {"cls": _LastWithWarning},
    "sdk": _value("--sdk", "VERSION", "The release of Qualcomm's SDK. Default: 2.51."),
    "converter": _value("--converter", "snpe|qairt|qnn", "The vendor's tools for convert.sh. Default: snpe."),
    "runtime": _value("--runtime", "cpu|gpu|htp", "The processor that will run the model. Default: htp."),
    "dlc": _switch("--dlc/--no-dlc", "Require the DLC, or leave it out. Default: build it where possible."),
    "split": _switch("--split/--no-split", "Keep on the host what the NPU cannot run. Default: split."),
    "emulator_timeout": _value("--emulator-timeout", "S", "Past it the hexagon hop is skipped. Default: 900."),
    "precision": _value(
        "--precision",
        "float|w8a8|w8a16|auto",
        "Default: float; auto without fp16; or a .tflite's.",
    ),
    "tolerance": _value("--tolerance", "X", "The float hops' largest relative error. Default: 1e-4, or source noise."),
    "min_sqnr": _value("--min-sqnr", "DB", "Judge floats by plain SQNR. Default: by task; 30 in fp16, 20 quantised."),
    "min_agreement": _value("--min-agreement", "PERCENT", "The share of classes, masks or detections that must agree."),
    "max_accuracy_drop": _value("--max-accuracy-drop", "POINTS", "With --labels: the pass mark for a classifier."),
    "calibration": _value("--calibration", "PATH", "Samples to calibrate on. Default: a part of --samples."),
    "random_calibration": _switch("--random-calibration", "Allow quantising on random samples."),
    "time_limit": _value("--time-limit", "S", "How long --precision auto may search. Default: 600."),
    "recipe": _value("--recipe", "MANIFEST", "Take an earlier export's precisions and methods, with no search."),
    "io": _value("--io", "float|native", "native: a quantised model takes and gives its integers. Default: float."),
    "fold_preprocessing": _switch("--fold-preprocessing", "Take uint8 pixels; the graph does color, scale, mean, std."),
    "rename": _repeated("--rename", "OLD=NEW", "Another name for an input or output, in every file of the bundle."),
    "out_dir": _value("--out-dir", "DIR", "The bundle's folder. Default: export_out."),
    "junit": _value("--junit", "FILE", "Also write the verdicts as JUnit XML."),
    "config": _value("--config", "FILE", "Options from TOML, JSON or an earlier manifest.json. Flags win."),
}


def config_options(*names: str) -> Callable[[Command], Command]:
    """A decorator that adds these options, in this order."""

    def decorate(command: Command) -> Command:
        for name in reversed(names):
            settings = dict(_OPTIONS[name])
            command = click.option(settings.pop("flag"), name, **settings)(command)
        return command

    return decorate


source_options = config_options("graph", "builder", "signature", "tag", "trust_code", "custom_objects", "weights")
graph_options = config_options("inputs", "outputs", "consts", "batch_norm", "state", "state_pair", "stream")
sample_options = config_options(
    "samples", "sample_count", "seed", "input_range", "color", "resize", "interpolation", "scale", "mean", "std"
)
target_options = config_options("soc", "sdk", "converter", "runtime")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document; progress goes to stderr.")
