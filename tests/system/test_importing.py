import os
import subprocess
import sys

import pytest

from export_sdk.system import chatter

SCRIPT = """
import gc, sys
from export_sdk.cli.output import signs_of_life
from export_sdk.system.importing import import_tensorflow_alone
with signs_of_life():
    import_tensorflow_alone()
print("tensorflow" in sys.modules, "keras" in sys.modules, gc.isenabled(), gc.get_freeze_count())
import tensorflow as tf
from tensorflow.keras.optimizers import Adam
print(Adam is tf.keras.optimizers.Adam)
"""


def test_keras_loads_only_when_it_is_used():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["True", "False", "True", "0", "True"]


@pytest.mark.parametrize(("given", "wanted"), [(None, "0"), ("1", "1")])
def test_onednn_is_off_for_a_command_unless_the_user_chose(monkeypatch, given, wanted):
    name = "TF_ENABLE_ONEDNN_OPTS"
    monkeypatch.delenv(name, raising=False)
    if given:
        monkeypatch.setenv(name, given)
    with chatter.captured():
        assert os.environ[name] == wanted
    assert os.environ.get(name) == given
