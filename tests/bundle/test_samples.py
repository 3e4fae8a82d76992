import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from export_sdk.bundle.manifest import Manifest, SampleRecord
from export_sdk.bundle.samples import read_samples, write_calibration, write_samples
from export_sdk.errors import InputError
from export_sdk.feeds.random import random_samples
from export_sdk.feeds.samples import Samples
from tests.bundle.scripted import ODD_NAMES
from tests.feeds.helpers import PAIR, X, load, tensor


def echoed(folder, endpoints, samples):
    return write_samples(folder, endpoints, endpoints, samples, lambda feed: feed)


def same(first, second):
    pairs = [(a[name], b[name]) for a, b in zip(first, second, strict=True) for name in a]
    return all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in pairs)


def test_the_files_are_what_the_vendors_tools_read(tmp_path):
    samples = random_samples(PAIR, 2, 0, (0, 1))
    stored, expected = echoed(tmp_path, PAIR, samples)
    lines = (tmp_path / "input_list.txt").read_text().splitlines()
    assert lines[1] == "left:0:=samples/0001_left.raw right:0:=samples/0001_right.raw"
    assert (tmp_path / "samples/0001_right.raw").read_bytes() == samples[1]["right"].astype("<f4").tobytes()
    assert same(samples, stored) and same(samples, expected) and stored.random


@pytest.mark.parametrize("path", ["input_list.txt", "samples", "calibration_list.txt"])
def test_a_bundles_samples_can_be_given_again(tmp_path, path):
    inputs = [tensor("net/x"), tensor("ids", (1, 3), "int32")]
    samples = random_samples(inputs, 12, 0, (0, 1))
    echoed(tmp_path, inputs, samples)
    write_calibration(tmp_path, inputs, samples)
    assert same(samples, load(tmp_path / path, *inputs))


def test_every_type_and_open_shape_survives(tmp_path):
    arrays = {
        "ids": np.array([[2**53 + 1, -(2**24) - 1]]),
        "flag": np.array(True),
        "wide": np.array([1 / 3, 1e300]),
        "wave": np.array([1 + 2j], np.complex64),
        "text": np.array([b"cat", "é".encode()], object),
        "boxes": np.zeros((0, 4), np.float32),
    }
    endpoints = [tensor(name, value.shape, str(value.dtype)) for name, value in arrays.items()]
    endpoints[-2:] = [tensor("text", (2,), "string"), tensor("boxes", (None, 4))]
    stored, expected = echoed(tmp_path, endpoints, Samples.of([arrays]))
    assert same([arrays], stored) and same([arrays], expected)
    assert (tmp_path / "samples/0000_ids.raw").stat().st_size == 8 and "'ids' has integers past" in stored.notes[0]


def test_odd_names_get_files_of_their_own_inside_the_bundle(tmp_path):
    names = [*ODD_NAMES, "a/b", "a_b", "A_B", "a_b-2", "输入", "输出", "../../up", "n" * 300, "m" + "n" * 300]
    endpoints = [tensor(name) for name in names]
    samples = random_samples(endpoints, 1, 0, (0, 1))
    folder = tmp_path / "deep/bundle"
    stored, expected = echoed(folder, endpoints, samples)
    files = list(tmp_path.rglob("*.raw"))
    assert same(samples, stored) and same(samples, expected)
    assert len({str(file).lower() for file in files}) == 2 * len(names)
    assert {file.parent for file in files} == {folder / "samples", folder / "expected/Result_0"}
    assert same(samples, load(folder / "input_list.txt", *endpoints))


@pytest.mark.parametrize(
    ("scores", "labels", "words"),
    [((1, 3), (3,), "has 3 classes"), ((1, 4, 4, 3), (0,), "needs a classifier"), ((2, 3), (0,), "2 row")],
)
def test_labels_that_cannot_be_right_are_refused(tmp_path, scores, labels, words):
    samples = replace(random_samples([X], 1, 0, (0, 1)), labels=(labels,))
    with pytest.raises(InputError, match=words):
        write_samples(tmp_path, [X], [tensor("y", scores)], samples, lambda _: {"y": np.zeros(scores, np.float32)})


def test_only_hashed_samples_are_read_back_and_all_of_them(tmp_path):
    samples = random_samples([X], 2, 0, (0, 1))
    echoed(tmp_path, [X], samples)
    files = {path.relative_to(tmp_path).as_posix(): "" for path in tmp_path.rglob("*.raw")}
    record = SampleRecord(2, True, samples.origins)
    manifest = Manifest(status="passed", inputs=(X,), outputs=(X,), samples=record, files=files)
    assert all(same(samples, side) for side in read_samples(tmp_path, manifest))
    for changed in (
        replace(manifest, files=dict(list(files.items())[1:])),
        replace(manifest, samples=SampleRecord(1, True, ("one",))),
    ):
        with pytest.raises(InputError, match="not the files"):
            read_samples(tmp_path, changed)


def test_memory_stays_flat_at_ten_times_the_samples(tmp_path):
    big, peaks = [tensor(shape=(1, 50_000))], []
    for count in (4, 40):
        tracemalloc.start()
        try:
            stored, expected = echoed(tmp_path / str(count), big, random_samples(big, count, 0, (0, 1)))
            assert all(same([one], [other]) for one, other in zip(stored, expected, strict=True))
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
