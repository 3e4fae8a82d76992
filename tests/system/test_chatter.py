import logging
import os
import subprocess
import sys
import warnings

import pytest

from export_sdk.system import chatter, scratch
from tests.shared import ROOT


def test_native_output_logging_and_warnings_go_to_the_log(capfd, caplog):
    with chatter.captured() as log:
        os.write(1, b"native out\n")
        subprocess.run(["sh", "-c", "echo child >&2"], check=True)
        logging.getLogger("export_sdk.part").debug("our detail")
        logging.getLogger("tensorflow").warning("their remark")
        logging.getLogger("caller").warning("the caller's own")
        warnings.warn("deprecated", stacklevel=1)
        print("progress")
        text = log.read_text("utf-8")
    os.write(2, b"after")
    assert all(words in text for words in ("native out", "child", "our detail", "their remark", "deprecated"))
    assert capfd.readouterr() == ("progress\n", "after")
    assert caplog.messages == ["the caller's own"]


def test_nested_captures_share_a_log_and_an_error_restores_everything(capfd):
    before = dict(os.environ), list(logging.root.handlers), logging.getLogger("export_sdk").level
    with pytest.raises(KeyboardInterrupt), chatter.captured() as outer:
        with chatter.captured() as inner:
            os.environ["SET_BY_AN_IMPORT"] = "1"
        os.write(2, b"still captured")
        assert inner == outer and outer.read_bytes() == b"still captured"
        raise KeyboardInterrupt
    assert (dict(os.environ), logging.root.handlers, logging.getLogger("export_sdk").level) == before
    assert not outer.parent.exists() and capfd.readouterr() == ("", "")


FIRST_IMPORT = """
import functools, logging, os, sys, warnings
from export_sdk.system import chatter

def state():
    return dict(os.environ), logging.root.handlers[:], logging.root.level, logging.getLoggerClass(), warnings.filters[:]

progress = functools.partial(print, file=sys.stderr)
before = state()
with chatter.captured() as log:
    import absl.logging, cv2, tensorflow as tf
    tf.print("from a kernel")
    tf.get_logger().warning("from Python")
    absl.logging.warning("from absl")
    progress("stage")
    print("result")
    assert all(words in log.read_text() for words in ("from a kernel", "from Python", "from absl"))
assert state() == before
logging.basicConfig(format="%(message)s")
logging.warning("mine")
"""


def test_tensorflow_is_first_imported_inside():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF")}
    done = subprocess.run(
        [sys.executable, "-c", FIRST_IMPORT], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("result\n", "stage\nmine\n")


def test_only_abandoned_scratch_folders_are_cleared(tmp_path):
    abandoned, other = tmp_path / f"{scratch.PREFIX}killed", tmp_path / "other"
    (abandoned / "inner").mkdir(parents=True)
    other.mkdir()
    with scratch.scratch_folder(tmp_path) as first, scratch.scratch_folder(tmp_path) as second:
        assert set(tmp_path.iterdir()) == {first, second, other}
    assert list(tmp_path.iterdir()) == [other]
