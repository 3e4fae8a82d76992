"""RNNoise, a public model that was trained on whole sequences, run one frame at a time."""

import subprocess
import sys

import numpy as np
import pytest

import export_sdk
from tests.runners.emulator import needs_emulator
from tests.shared import SHARED

FOLDER = SHARED / "field-models/rnnoise-gru-h5"
OUTPUTS = ("denoise_output", "vad_output")


@needs_emulator
@pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared, with the public models, is not here")
def test_forty_calls_of_what_ships_give_the_forty_steps_of_the_sequence(tmp_path):
    expected = np.load(FOLDER / "expected.npz")
    np.save(tmp_path / "frames.npy", expected["in:main_input"].reshape(40, 1, 1, 42))
    options = {"inputs": "main_input:1,1,42", "stream": True, "samples": tmp_path / "frames.npy"}
    result = export_sdk.export(FOLDER / "weights.hdf5", **options, out_dir=tmp_path / "out", dlc=True)
    assert result.deployable
    app = [sys.executable, result.bundle / "deploy/run.py"]
    subprocess.run(app, cwd=tmp_path, check=True, capture_output=True)
    for name in OUTPUTS:
        wanted = expected[f"out:{name}"][0]
        files = (next((tmp_path / f"device_results/Result_{call}").glob(f"{name}*")) for call in range(40))
        got = np.stack([np.fromfile(file, np.float32) for file in files])
        sqnr = 10 * np.log10(np.sum(wanted**2) / np.sum((got - wanted) ** 2))
        assert sqnr >= 30
