"""Stand-ins for Qualcomm's programs and for adb, ssh and scp. None of the real ones is needed, and none is reached.

Each accepts only the flags that the manual of its release documents, checks that the files it is given exist, and
logs its call. What it makes is JSON that says what the real file would hold, and later tools refuse it as theirs would.
The "device" is a folder on this machine. Run as a script, this file is the stand-in that argv[1] names.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HOST_TOOLS = [
    "snpe-tensorflow-to-dlc",
    "snpe-dlc-quantize",
    "snpe-dlc-graph-prepare",
    "qairt-converter",
    "qairt-quantizer",
    "qnn-tensorflow-converter",
    "qnn-model-lib-generator",
    "qnn-context-binary-generator",
]
SHELL_TOOLS = ["sh", "cat", "chmod", "cp", "dirname", "ls", "mkdir", "mktemp", "readlink", "rm", "sha256sum", "shasum"]


def install(path, name=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-IS", __file__, name or path.name])
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n', "utf-8")
    path.chmod(0o755)


def install_sdk(sdk, targets, skels):
    """`skels` are paths under lib/."""
    libraries = ["libSNPE.so", "libQnnHtp.so", "libQnnDsp.so", "libQnnCpu.so", "libQnnGpu.so", "libQnnModelDlc.so"]
    for target in targets:
        install(sdk / "bin" / target / "snpe-net-run")
        install(sdk / "bin" / target / "qnn-net-run")
    for library in [*(f"{target}/{name}" for target in targets for name in libraries), *skels]:
        (sdk / "lib" / library).parent.mkdir(parents=True, exist_ok=True)
        (sdk / "lib" / library).write_text(library.partition("/")[0])
    return str(sdk)


class Host:
    """A PATH that holds the basic shell tools and the stand-ins, and nothing else."""

    def __init__(self, folder, tools, **environment):
        self.folder, self._log = folder, folder / "calls.jsonl"
        (folder / "bin").mkdir(parents=True)
        for tool in filter(None, map(shutil.which, SHELL_TOOLS)):
            (folder / "bin" / Path(tool).name).symlink_to(tool)
        for tool in tools:
            install(folder / "bin" / tool)
        self.environment = {"PATH": str(folder / "bin"), "LANG": "C", "CALLS": str(self._log), **environment}

    def run(self, *argv, **environment):
        env = self.environment | environment
        return subprocess.run(argv, cwd=self.folder, env=env, capture_output=True, encoding="utf-8", timeout=120)

    @property
    def calls(self):
        return [json.loads(line) for line in self._log.read_text("utf-8").splitlines()] if self._log.exists() else []


def existing(text):
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return text


def input_list(text):
    for line in Path(existing(text)).read_text("utf-8").splitlines():
        for entry in [] if line[0] in "%#" else line.split(" "):
            existing(entry.rpartition(":=")[2])
    return text


READ, NEEDED, SWITCH = {"type": existing, "required": True}, {"required": True}, {"action": "store_true"}
PAIRS, NAMES = {"nargs": 2, "action": "append"}, {"action": "append", "required": True}
WRITE = {"required": True, "dest": "product"}
BITS, HALF = {"choices": ["8", "16"], "default": "8"}, {"choices": ["16", "32"], "default": "32", "dest": "float"}
ACTIVATIONS, BIASES = BITS | {"dest": "activations"}, {"choices": ["8", "32"], "default": "8", "dest": "biases"}
PER_CHANNEL = SWITCH | {"dest": "per_channel"}
WIDTHS = {"--act_bitwidth": ACTIVATIONS, "--weights_bitwidth": BITS, "--bias_bitwidth": BIASES}
LONG_FLAGS = WIDTHS | {"--use_per_channel_quantization": PER_CHANNEL, "--float_bitwidth": HALF}
SHORT_FLAGS = {"--act_bw": ACTIVATIONS, "--weight_bw": BITS, "--bias_bw": BIASES, "--float_bw": HALF}
SHORT_FLAGS |= {"--use_per_channel_quantization": PER_CHANNEL}
RUN = {"--input_list": {"type": input_list, "required": True}, "--output_dir": NEEDED, "--debug": SWITCH}
RUN |= {"--profiling_level": {"choices": ["basic", "detailed"]}, "--perf_profile": {"choices": ["burst", "balanced"]}}
SOCS = {"sm8350": (2, 0), "qcs6490": (2, 0), "sm8550": (2, 0), "sm8650": (2, 16), "sm8750": (2, 29), "sm8850": (2, 40)}
PLATFORMS = ["x86_64-linux-clang", "aarch64-android", "aarch64-oe-linux-gcc11.2", "aarch64-ubuntu-gcc9.4"]


def documented_flags(tool, release):
    def since(first, flags):
        return flags if release >= first else {}

    overrides = {"--quantization_overrides": {"type": existing}}
    converter = {"--input_dim": PAIRS | NEEDED, "--out_node": NAMES}
    converter |= since((1, 32), {"--input_network": READ, "--output_path": WRITE}) or {"--graph": READ, "--dlc": WRITE}
    converter |= {"--allow_unconsumed_nodes": SWITCH} if (1, 16) <= release <= (1, 45) else {}
    converter |= since((1, 59), overrides | {"--input_dtype": PAIRS})
    files = {"--input_dlc": READ, "--output_dlc": WRITE}
    quantizer = files | {"--input_list": {"type": input_list, "required": True}}
    shape = "--desired_input_shape" if release <= (2, 42) else "--source_model_input_shape"
    backend = since((2, 37), {"--target_backend": {"choices": ["CPU", "GPU", "DSP", "HTP"], "default": "HTP"}})
    flags = {
        "snpe-tensorflow-to-dlc": converter | since((2, 25), {"--float_bitwidth": HALF}),
        "snpe-dlc-quantize": quantizer
        | {"--override_params": SWITCH}
        | since((1, 59), WIDTHS)
        | since((2, 1), {"--axis_quant": PER_CHANNEL})
        | since((2, 25), LONG_FLAGS),
        "snpe-net-run": RUN
        | {"--container": READ, "--use_gpu": SWITCH, "--use_dsp": SWITCH}
        | since((1, 38), {"--platform_options": {}}),
    }
    if release >= (2, 0):
        flags |= {
            "snpe-dlc-graph-prepare": files
            | {"--htp_socs": {"choices": [soc for soc, first in SOCS.items() if release >= first]}}
            | {"--set_output_tensors": {}}
            | since((2, 25), {"--htp_archs": {"choices": ["v68", "v69", "v73", "v75"]}}),
            "qairt-converter": overrides
            | {"--input_network": READ, shape: PAIRS | NEEDED, "--out_tensor_node": NAMES, "--output_path": WRITE}
            | {"--float_bitwidth": HALF}
            | backend,
            "qairt-quantizer": quantizer | LONG_FLAGS | backend,
            "qnn-tensorflow-converter": converter
            | SHORT_FLAGS
            | since((2, 25), LONG_FLAGS)
            | {"--input_list": {"type": input_list}},
            "qnn-model-lib-generator": {"-c": READ, "-b": READ, "-t": NEEDED | {"choices": PLATFORMS}, "-o": NEEDED},
            "qnn-context-binary-generator": {"--backend": NEEDED, "--model": READ, "--config_file": READ}
            | {"--binary_file": NEEDED, "--output_dir": NEEDED},
            "qnn-net-run": RUN
            | {"--backend": READ, "--model": {"type": existing}}
            | {"--dlc_path": {"type": existing}, "--retrieve_context": {"type": existing}},
        }
    return flags[tool]


def held_by(path):
    """What a stand-in's product says of itself. Any other file says nothing."""
    data = Path(path).read_bytes() if path else b""
    return json.loads(data) if data.startswith(b"{") else {}


def vendor_tool(tool, argv):
    release = tuple(map(int, os.environ.get("RELEASE", "2.51").split(".")))
    parser = argparse.ArgumentParser(tool, allow_abbrev=False)
    for flag, settings in documented_flags(tool, release).items():
        parser.add_argument(flag, **settings)
    given = parser.parse_args(argv)
    options = vars(given)
    sources = ("input_dlc", "c", "container", "dlc_path", "retrieve_context", "model")
    held = held_by(next(filter(None, map(options.get, sources)), None))
    if tool.endswith("net-run"):
        return device_refusal(tool, options, held, release) or net_run(given)
    kept = [
        "float",
        "target_backend",
        "t",
        *(["activations", "biases", "per_channel"] * bool(options.get("input_list"))),
    ]
    held |= {key: options[key] for key in kept if key in options}
    if tool == "qnn-model-lib-generator":
        given.product = f"{given.o}/{given.t}/libmodel.so"
        Path(given.product).parent.mkdir(exist_ok=True)
    if tool == "qnn-context-binary-generator":
        if release < (2, 35) and "activations" not in held and held["float"] == "32":
            return "the HTP has no float32"
        existing(json.loads(Path(given.config_file).read_bytes())["backend_extensions"]["config_file_path"])
        given.product = f"{given.output_dir}/{given.binary_file}.bin"
        del held["t"]
    if tool == "qnn-tensorflow-converter":
        Path(given.product).with_suffix(".bin").write_bytes(b"weights")
    Path(given.product).write_text(json.dumps(held))
    return 0


def device_refusal(tool, options, held, release):
    """The device has the Hexagon that HEXAGON names, and is of the system whose runtime was pushed."""
    hexagon, backend = os.environ.get("HEXAGON", "75"), options.get("backend", "")
    on_hexagon = options.get("use_dsp") or backend in ("libQnnHtp.so", "libQnnDsp.so")
    runtime = "GPU" if options.get("use_gpu") or "Gpu" in backend else "CPU"
    runtime = ("DSP" if hexagon == "66" else "HTP") if on_hexagon else runtime
    pushed = " ".join(path.name for path in Path().iterdir()).lower()
    if on_hexagon and tool in pushed and not re.search(rf"lib{tool.split('-')[0]}\S*v{hexagon}\S*skel\.so", pushed):
        return "no skel library"
    if on_hexagon and (1, 38) <= release < (2, 0) and "unsignedPD:" not in (options["platform_options"] or ""):
        return "the skel library is not signed for this device"
    if held.get("target_backend", runtime) != runtime:
        return "the model is for another backend"
    if "t" in held and held["t"] != Path(backend).read_text():
        return "the model's library is for another system"
    return None


def net_run(given):
    """Runs a model whose one output, y, is its first input."""
    here = str(Path.cwd())
    if os.environ["LD_LIBRARY_PATH"].split(":")[0] != here or os.environ["ADSP_LIBRARY_PATH"].split(";")[0] != here:
        return 1
    lines = [line for line in Path(given.input_list).read_text("utf-8").splitlines() if line[0] not in "%#"]
    Path(given.output_dir).mkdir()
    for index, line in enumerate([] if os.environ.get("NO_RESULTS") else lines):
        result = Path(given.output_dir, f"Result_{index}")
        result.mkdir()
        shutil.copy(line.split(" ")[0].rpartition(":=")[2], result / ("y:0.raw" if "container" in given else "y_0.raw"))
    return 0


def on_device(text):
    """A path or command on the device. Its /data and /tmp are folders of the test."""
    return re.sub("(/data/local)?/tmp/export_sdk", lambda match: os.environ["DEVICE"] + match[0], text)


def copy(sources, destination):
    return subprocess.run(["cp", "-R", *sources, destination]).returncode


def transport(tool, argv):
    argv = argv[2:] if argv[0] == {"adb": "-s", "ssh": "-p", "scp": "-P"}[tool] else argv
    match [tool, *argv]:
        case ["adb", "shell", command] | ["ssh", "me@board.invalid", command]:
            return subprocess.run(["sh", "-c", on_device(command)]).returncode
        case ["adb", "push", *sources, destination]:
            return copy(sources, on_device(destination))
        case ["adb", "pull", source, destination]:
            return copy([on_device(source)], destination)
        case ["scp", "-r", *paths] if sum(path.startswith("me@board.invalid:") for path in paths) == 1:
            *sources, destination = (on_device(p.partition(":")[2]) if p.startswith("me@") else p for p in paths)
            return copy(sources, destination)
    return 64


def main(tool, *argv):
    with Path(os.environ["CALLS"]).open("a", encoding="utf-8") as log:
        print(json.dumps([tool, *argv]), file=log)
    if tool == os.environ.get("FAILING"):
        return 7
    return transport(tool, list(argv)) if tool in ("adb", "ssh", "scp") else vendor_tool(tool, argv)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
