"""A convolution that needs oneDNN is told so, and the advice works."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import json, tensorflow as tf
from export_sdk.runners.tensorflow import GraphRunError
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
    except GraphRunError as error:
        fixes[name] = "TF_ENABLE_ONEDNN_OPTS=1" in error.fix
print(json.dumps(fixes))
"""
CONVOLUTIONS = ("dilated", "dilated transpose", "dilated transpose in 3D", "grouped transpose")


@pytest.mark.parametrize(("setting", "advised"), [("0", CONVOLUTIONS), ("1", ())])
def test_only_what_onednn_runs_gets_the_advice(setting, advised):
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": setting, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == {**dict.fromkeys(advised, True), "another fault": False}
