"""A batch skips a bundle only if nothing that it was made from has changed."""

import os
import shutil
import time

import numpy as np
import pytest
import tensorflow as tf

from export_sdk import Endpoint, ExportConfig, batch, export
from export_sdk.pipeline import chip_series, stamps
from tests.api.batches import batch_file, outcomes
from tests.api.small_models import dense_layers, frozen, with_changed_weight
from tests.bundle.made_up import read_files
from tests.runners.emulator import needs_emulator


def rewritten(path, change):
    """With its size and time as they were, where the change allows."""
    before = path.stat()
    path.write_bytes(change(path.read_bytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def other_last_number(data):
    return data[:-4] + np.float32(0.25).tobytes()


CHANGES = {
    "source": lambda folder: with_changed_weight(folder / "net.pb", folder / "net.pb", "w1"),
    "listed sample": lambda folder: rewritten(folder / "far/1.raw", other_last_number),
    "order of samples": lambda folder: rewritten(folder / "list.txt", lambda text: b"\n".join(text.split()[::-1])),
    "label": lambda folder: rewritten(folder / "labels.txt", lambda text: text.replace(b"1.raw 1", b"1.raw 2")),
    "option": lambda folder: rewritten(folder / "batch.json", lambda text: text.replace(b"2.50", b"2.49")),
    "default that is now given": lambda folder: rewritten(
        folder / "batch.json", lambda text: text.replace(b'"sdk"', b'"batch_norm": "moving", "sdk"')
    ),
    "damaged file": lambda folder: rewritten(folder / "out/net/SM8650/model.pb", other_last_number),
    "missing file": lambda folder: (folder / "out/net/SM8650/convert.sh").unlink(),
    "edited manifest": lambda folder: rewritten(
        folder / "out/net/SM8650/manifest.json",
        lambda text: text.replace(b'"deployable": false', b'"deployable": true'),
    ),
    "other export": lambda folder: export(folder / "net.pb", dlc=False, out_dir=folder / "out/net/SM8650"),
    "damaged stamp": lambda folder: rewritten(folder / "out/net/.SM8650.stamp", lambda text: text[:-64]),
    "new package": lambda folder: shutil.copytree(folder / "later-1.0.dist-info", folder / "site/later-1.0.dist-info"),
}


def test_any_change_ends_the_skipping(tmp_path, monkeypatch):
    model = frozen(tmp_path / "net.pb", lambda x: x @ tf.constant(np.eye(4, dtype="float32"), name="w1"))
    for name in ("far", "site", "later-1.0.dist-info"):
        (tmp_path / name).mkdir()
    (tmp_path / "later-1.0.dist-info/METADATA").write_text("Name: later\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    for index in range(8):
        np.eye(4, dtype="<f4")[index % 4].tofile(tmp_path / f"far/{index}.raw")
    (tmp_path / "list.txt").write_text("".join(f"far/{index}.raw\n" for index in range(8)))
    (tmp_path / "labels.txt").write_text("".join(f"far/{index}.raw {index % 4}\n" for index in range(8)))
    file = batch_file(tmp_path, {"net": {"model": "net.pb"}}, samples="list.txt", labels="labels.txt", sdk="2.50")
    assert outcomes(batch(file)) == ["exported"]
    model.touch()
    before = read_files(tmp_path / "out/net")
    assert outcomes(batch(file)) == ["unchanged"] and read_files(tmp_path / "out/net") == before
    for name, change in CHANGES.items():
        change(tmp_path)
        assert outcomes(batch(file)) + outcomes(batch(file)) == ["exported", "unchanged"], name
    assert outcomes(batch(file, force=True)) == ["exported"]

    (tmp_path / "far/0.raw").unlink()
    result = batch(file)
    assert outcomes(result) == ["error"] and not result.passed and result.entries[0].manifest is None
    assert "from an earlier run" in result.index.read_text() and "href" not in result.index.read_text()


@pytest.mark.parametrize("option", ["samples", "calibration"])
def test_each_file_of_a_folder_counts_with_its_name(tmp_path, option):
    def digest():
        return stamps.data_digest(ExportConfig(**{option: tmp_path}), [Endpoint("x", "x:0", (1, 4), "float32")])

    (tmp_path / "cat").mkdir()
    digests = [digest()]
    for name, value in (("a", 0), ("b", 0), ("b", 1)):
        np.save(tmp_path / f"cat/{name}.npy", np.full((1, 4), value, "float32"))
        digests.append(digest())
    (tmp_path / "cat").rename(tmp_path / "dog")
    assert digests[0] is None and len({*digests, digest(), digest()}) == 5


def test_a_file_that_moves_from_the_samples_to_the_calibration_counts(tmp_path):
    config = ExportConfig(samples=tmp_path / "judged", calibration=tmp_path / "fitted")
    inputs = [Endpoint("x", "x:0", (1, 4), "float32")]
    for value, name in enumerate(("judged/a", "judged/b", "fitted/c")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / f"{name}.npy", np.full((1, 4), value, "float32"))
    before = stamps.data_digest(config, inputs)
    (tmp_path / "judged/b.npy").rename(tmp_path / "fitted/b.npy")
    assert stamps.data_digest(config, inputs) not in (before, None)


def test_our_own_code_counts_as_a_version(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "_PACKAGE", tmp_path)
    (tmp_path / "rule.py").write_text("A = 1")
    before = stamps.tools_digest()
    (tmp_path / "rule.py").write_text("A = 2")
    assert stamps.tools_digest() != before


def test_a_source_that_is_replaced_while_it_is_read_is_exported_again(tmp_path, monkeypatch):
    model = frozen(tmp_path / "net.pb", dense_layers)
    load, file = chip_series.load_model, batch_file(tmp_path, {"net": {"model": "net.pb"}})

    def load_then_replace(*given):
        loaded = load(*given)
        time.sleep(0.02)  # A file's time is coarser than the clock.
        with_changed_weight(model, model, "w1")
        return loaded

    with monkeypatch.context() as patched:
        patched.setattr(chip_series, "load_model", load_then_replace)
        batch(file)
    assert outcomes(batch(file)) == ["exported"]


@needs_emulator
def test_a_bundle_whose_emulator_ran_out_of_time_is_tried_again(tmp_path):
    frozen(tmp_path / "net.pb", dense_layers)
    file = batch_file(tmp_path, {"net": {"model": "net.pb"}}, dlc=None, emulator_timeout=0.001)
    assert batch(file).passed and outcomes(batch(file)) == ["exported"]
