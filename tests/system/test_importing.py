import subprocess
import sys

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
