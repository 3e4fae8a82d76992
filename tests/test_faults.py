"""Real exports that are stopped, starved of space or pointed at their own bundle."""

import json
import signal
import subprocess
import sys

import pytest

from export_sdk.api.export import export
from export_sdk.bundle.manifest import altered_files, read_manifest
from export_sdk.errors import InputError
from tests.bundle.made_up import read_files
from tests.shared import ROOT


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    done = subprocess.run(
        [sys.executable, "-m", "tests.fault_driver", folder], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "outcomes.json").read_bytes())


def test_a_kill_at_each_stage_leaves_the_old_bundle(outcomes):
    assert len(outcomes["SIGKILL"]) >= 4
    for outcome in outcomes["SIGKILL"]:
        assert (outcome["status"], outcome["unchanged"]) == (-signal.SIGKILL, True), outcome


def test_the_next_export_clears_what_a_kill_left(outcomes):
    assert outcomes["SIGKILL"][-1]["leftovers"]
    after = outcomes["next"]
    assert (after["status"], after["unchanged"], after["leftovers"], after["notes"]) == (0, False, [], "mine")


@pytest.mark.parametrize(
    ("fault", "status", "words"), [("SIGINT", 130, "SIGINT"), ("SIGTERM", 143, "SIGTERM"), ("no room", 2, "space")]
)
def test_a_stop_or_a_full_disk_gives_one_message_and_leaves_nothing(outcomes, fault, status, words):
    assert outcomes[fault]
    for outcome in outcomes[fault]:
        assert (outcome["status"], outcome["unchanged"], outcome["leftovers"]) == (status, True, []), outcome
        assert words in outcome["stderr"].splitlines()[-1] and "Traceback" not in outcome["stderr"]


def test_exporting_a_bundles_own_model_loses_nothing(tmp_path):
    out = export(out_dir=tmp_path / "out", dlc=False).bundle
    before = read_files(out)
    with pytest.raises(InputError, match="its own source"):
        export(out / "model.pb", outputs="conv0", out_dir=out, dlc=False)
    assert read_files(out) == before
    export(out / "model.pb", out_dir=out, dlc=False, soc="SM8550")
    after, manifest = read_files(out), read_manifest(out)
    assert after.keys() == before.keys() and not altered_files(out, manifest) and manifest.config.soc == "SM8550"
    assert all(after[name] == before[name] for name in before if name.startswith(("model.pb", "checkpoint/")))
