"""model_io.h, main.cpp and the README."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from export_sdk import verify
from export_sdk.bundle.manifest import read_manifest
from export_sdk.records import DeviceTensor, Endpoint, StatePair
from tests.app.apps import (
    NATIVE,
    copied,
    edit_record,
    flip_a_bit,
    image_bundle,
    imported,
    raw_files,
    rewrite,
    run_py,
    stateful,
)
from tests.app.compiling import follow_the_readme, needs_compiler, needs_headers
from tests.bundle.scripted import ODD_NAMES
from tests.runners.emulator import needs_emulator

pytestmark = needs_emulator
NAMES = [*ODD_NAMES, "*/ x /*", "what??/", "é1", "a/b", "a_b", "A_B_2", "count", "```\n# title", '"""', "9", "模", "型"]
PRINT_ALL = r"""
#include <stdio.h>
#include "model_io.h"
#include "model_io.h"
int main(void) {
  int index;
  for (index = 0; index < MODEL_INPUT_COUNT; ++index) printf("%s%c", MODEL_INPUTS[index].name, 0);
  for (index = 0; index < MODEL_OUTPUT_COUNT; ++index) printf("%s%c", MODEL_OUTPUTS[index].name, 0);
  printf("%d %d %d %d ", MODEL_IN_A_B_at6, MODEL_IN_A_B_2, MODEL_STATES[0].input, MODEL_STATES[0].output);
  printf("%g %d %d ", MODEL_INPUTS[0].scale, (int)MODEL_INPUTS[0].zero_point, (int)MODEL_OUTPUTS[0].shape[1]);
  printf("%s %g %g", MODEL_INPUTS[0].preprocessing->color, MODEL_INPUTS[0].preprocessing->mean[2],
         MODEL_INPUTS[0].preprocessing->std[2]);
  return 0;
}
"""


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    bundle = stateful(tmp_path_factory.mktemp("odd"))
    inputs = [Endpoint(name, name, (1, 4), "float32", DeviceTensor(name, "uint8", 1e-5, 3)) for name in NAMES]
    outputs = [Endpoint(name, name, (1, None), "float32", DeviceTensor(name, "float32")) for name in NAMES]
    inputs[1] = replace(inputs[1], shape=())
    steps = {NAMES[0]: read_manifest(image_bundle()).preprocessing["x"]}
    state = (StatePair(NAMES[2], NAMES[11], "initial.npy"),)
    rewrite(bundle, inputs=tuple(inputs), outputs=tuple(outputs), state=state, preprocessing=steps)
    return bundle / "deploy"


@needs_compiler
@pytest.mark.parametrize("compiler", [["gcc", "-xc", "-std=c89"], ["gcc", "-xc"], ["g++", "-xc++", "-std=c++11"]])
def test_names_stay_text_in_the_header(odd, tmp_path, compiler):
    argv = [*compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", "-I", odd, "-", "-o", tmp_path / "print"]
    built = subprocess.run(argv, input=PRINT_ALL, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    printed = subprocess.check_output([tmp_path / "print"]).decode().split("\0")
    assert printed == [*NAMES, *NAMES, "6 8 2 11 1e-05 3 -1 bgr 0.6 0.25"]


def test_names_stay_text_in_the_script_and_the_readme(odd):
    assert list(imported(odd).INPUTS) == NAMES
    readme = (odd / "README.md").read_text("utf-8")
    listing = readme.partition("```text\n")[2].partition("\n```\n")[0]
    assert len(re.findall("^(input|output) ", listing, re.MULTILINE)) == 2 * len(NAMES)
    assert all(line.startswith(("input ", "output ", "state ", "  ")) for line in listing.splitlines())
    assert "title" not in readme.replace(listing, "")


@needs_compiler
@needs_headers
@pytest.mark.parametrize(
    "made",
    [
        lambda parent: copied(image_bundle(), parent),
        lambda parent: copied(image_bundle(**NATIVE, fold_preprocessing=True), parent),
        stateful,
        lambda parent: stateful(parent, **NATIVE),
    ],
    ids=["float", "pixels", "state", "native state"],
)
def test_the_program_gives_the_expected_outputs(tmp_path, made):
    bundle = made(tmp_path)
    done = follow_the_readme(bundle)
    assert done.returncode == 0, done.stderr
    result = verify(bundle, results=bundle / "cpp_results")
    assert result.parity[0].status == "passed" and "device (emulated) passed" in result.verdict
    run_py(bundle / "deploy", tmp_path)
    assert raw_files(bundle / "cpp_results") == raw_files(tmp_path / "device_results")


@needs_compiler
@needs_headers
def test_the_program_refuses_an_older_runtime_and_a_used_folder(tmp_path):
    bundle = copied(image_bundle(), tmp_path)
    shipped = read_manifest(bundle).deploy
    rewrite(bundle, deploy=replace(shipped, least_runtime={**shipped.least_runtime, "onnxruntime": "1.100.0"}))
    done = follow_the_readme(bundle)
    assert done.returncode == 2 and "needs ONNX Runtime 1.100.0" in done.stderr
    done = subprocess.run([bundle / "build/app", ".", bundle, bundle], capture_output=True, text=True)
    assert done.returncode == 2 and "not empty" in done.stderr


@needs_compiler
@needs_headers
def test_the_program_and_its_results_belong_to_one_export(tmp_path):
    bundle = copied(image_bundle(), tmp_path)
    results = bundle / "cpp_results"
    assert follow_the_readme(bundle).returncode == 0
    edit_record(results, emulator=False)
    assert "does not check the chip" in verify(bundle, results=results).checks[-1].reason
    flip_a_bit(bundle / "deploy/model_qnn.bin")
    done = subprocess.run([bundle / "build/app", ".", bundle, tmp_path / "again"], capture_output=True, text=True)
    assert done.returncode == 2 and "model_qnn.bin is missing, damaged" in done.stderr
    shutil.rmtree(bundle / "build")
    rewrite(bundle)
    assert verify(bundle, results=results).status == "failed"
