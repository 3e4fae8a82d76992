"""Stand-ins for Qualcomm's programs and for adb, ssh and scp. None of the real ones is needed, and none is reached.

Each accepts only the flags that the manual of its release documents, checks that the files it is given exist, and
logs its call. The "device" is a folder on this machine. Run as a script, this file is the stand-in that argv[1] names.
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
WIDTHS = {
    "--act_bitwidth": {"choices": ["8", "16"]},
    "--weights_bitwidth": {"choices": ["8"]},
    "--bias_bitwidth": {"choices": ["8", "32"]},
    "--use_per_channel_quantization": SWITCH,
}
RUN = {"--input_list": {"type": input_list, "required": True}, "--output_dir": NEEDED, "--debug": SWITCH}
RUN |= {"--profiling_level": {"choices": ["basic", "detailed"]}}


def documented_flags(tool, release):
    overrides = {"--quantization_overrides": {"type": existing}}
    converter = {"--input_dim": PAIRS | NEEDED, "--out_node": NAMES}
    converter |= (
        {"--input_network": READ, "--output_path": WRITE} if release >= (1, 32) else {"--graph": READ, "--dlc": WRITE}
    )
    converter |= {"--allow_unconsumed_nodes": SWITCH} if (1, 16) <= release <= (1, 45) else {}
    converter |= overrides | {"--input_dtype": PAIRS} if release >= (1, 59) else {}
    files = {"--input_dlc": READ, "--output_dlc": WRITE}
    quantizer = (
        files | {"--input_list": {"type": input_list, "required": True}} | (WIDTHS if release >= (2, 25) else {})
    )
    shape = "--desired_input_shape" if release <= (2, 42) else "--source_model_input_shape"
    flags = {
        "snpe-tensorflow-to-dlc": converter,
        "snpe-dlc-quantize": quantizer | {"--override_params": SWITCH},
        "snpe-net-run": RUN | {"--container": READ, "--use_gpu": SWITCH, "--use_dsp": SWITCH},
    }
    if release >= (2, 0):
        flags |= {
            "snpe-dlc-graph-prepare": files | {"--htp_socs": NEEDED, "--set_output_tensors": {}},
            "qairt-converter": overrides
            | {"--input_network": READ, shape: PAIRS | NEEDED, "--out_tensor_node": NAMES, "--output_path": WRITE},
            "qairt-quantizer": quantizer,
            "qnn-tensorflow-converter": converter | WIDTHS | {"--input_list": {"type": input_list}},
            "qnn-model-lib-generator": {"-c": READ, "-b": READ, "-t": NEEDED, "-o": NEEDED},
            "qnn-context-binary-generator": {"--backend": NEEDED, "--model": READ, "--config_file": READ}
            | {"--binary_file": NEEDED, "--output_dir": NEEDED},
            "qnn-net-run": RUN
            | {"--backend": READ, "--model": {"type": existing}}
            | {"--dlc_path": {"type": existing}, "--retrieve_context": {"type": existing}},
        }
    return flags[tool]


def vendor_tool(tool, argv):
    parser = argparse.ArgumentParser(tool, allow_abbrev=False)
    for flag, settings in documented_flags(tool, tuple(map(int, os.environ.get("RELEASE", "2.51").split(".")))).items():
        parser.add_argument(flag, **settings)
    given = parser.parse_args(argv)
    if tool.endswith("net-run"):
        return net_run(given)
    if tool == "qnn-model-lib-generator":
        given.product = f"{given.o}/{given.t}/libmodel.so"
        Path(given.product).parent.mkdir(exist_ok=True)
    if tool == "qnn-context-binary-generator":
        existing(json.loads(Path(given.config_file).read_bytes())["backend_extensions"]["config_file_path"])
        given.product = f"{given.output_dir}/{given.binary_file}.bin"
    if tool == "qnn-tensorflow-converter":
        Path(given.product).with_suffix(".bin").write_bytes(b"weights")
    Path(given.product).write_bytes(tool.encode())
    return 0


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
