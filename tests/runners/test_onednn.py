"""A convolution that needs oneDNN is told so, and the advice works."""

import json
import os
import subprocess
import sys

import pytest
import tensorflow as tf

from export_sdk.graph import protos
from tests.building import const, graph_of

SCRIPT = """
import json, tensorflow as tf
from export_sdk.errors import InputError
from tests.building import const, graph_of, noise, run

def transposed(x, sizes, kernel, **more):
    return tf.nn.conv_transpose(x, const(*kernel), sizes, 1, **more)

cases = {
    "dilated": (5, lambda x: tf.raw_ops.Conv3D(
        input=x, filter=const(2, 2, 2, 4, 4), strides=[1] * 5, padding="SAME", dilations=[1, 2, 2, 2, 1])),
    "dilated transpose": (4, lambda x: transposed(x, [4] * 4, (2, 2, 4, 4), dilations=2)),
    "dilated transpose in 3D": (5, lambda x: transposed(x, [4] * 5, (2, 2, 2, 4, 4), dilations=2)),
    "grouped transpose": (4, lambda x: transposed(x, [4] * 4, (2, 2, 2, 4))),
    "another fault": (4, lambda x: tf.gather(x, tf.cast(x, tf.int32) + 9)),
}
fixes = {}
for name, (rank, build) in cases.items():
    try:
        run(graph_of(build, [4] * rank), noise(*[4] * rank))
    except InputError as error:
        fixes[name] = "TF_ENABLE_ONEDNN_OPTS=1" in error.fix
print(json.dumps(fixes))
"""
CONVOLUTIONS = ("dilated", "dilated transpose", "dilated transpose in 3D", "grouped transpose")


def python(setting, *arguments):
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": setting, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("setting", "advised"), [("0", CONVOLUTIONS), ("1", ())])
def test_only_what_onednn_runs_gets_the_advice(setting, advised):
    done = python(setting, "-c", SCRIPT)
    assert json.loads(done.stdout) == {**dict.fromkeys(advised, True), "another fault": False}


def test_verify_does_not_fail_a_bundle_for_the_lack_of_it(tmp_path):
    graph = graph_of(lambda x: tf.nn.conv_transpose(x, const(2, 2, 2, 4), [1, 4, 4, 4], 1), [1, 4, 4, 4])
    protos.write(graph, tmp_path / "m.pb")
    made = python("1", "-m", "export_sdk", "export", tmp_path / "m.pb", "--no-dlc", "--out-dir", tmp_path / "out")
    verified = python("0", "-m", "export_sdk", "verify", tmp_path / "out")
    assert (made.returncode, verified.returncode) == (0, 2)
    assert "TF_ENABLE_ONEDNN_OPTS=1" in verified.stderr


PLAIN_SCRIPT = """
import tensorflow as tf
from tests.building import const, graph_of, noise, run

def network(x):
    x = tf.nn.conv2d(x, const(3, 3, 16, 128), 1, "SAME", dilations=2)
    x = tf.nn.conv2d(x, const(3, 3, 128, 16), 2, [[0, 0], [1, 2], [0, 1], [0, 0]])
    return tf.nn.conv2d(x, const(2, 2, 16, 4), 1, "VALID")

shape = [1, 9, 9, 16]
print("result", run(graph_of(network, shape), noise(*shape)).tobytes().hex(), flush=True)
grouped = graph_of(lambda x: tf.nn.conv2d(x, const(3, 3, 4, 8), 1, "SAME"), shape)
print("grouped", run(grouped, noise(*shape)).shape)
"""


def test_plain_convolutions_give_the_same_bits_with_it_and_grouped_ones_stay_its_own(monkeypatch):
    monkeypatch.setenv("ONEDNN_VERBOSE", "1")
    off, on = (python(setting, "-c", PLAIN_SCRIPT).stdout.splitlines() for setting in "01")
    ours = [[line for line in lines if line.startswith(("result", "grouped"))] for lines in (off, on)]
    assert ours[0] == ours[1] and ours[1][1] == "grouped (1, 9, 9, 8)"
    assert sum("exec,cpu,convolution" in line for line in on) == 1
