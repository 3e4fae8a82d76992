"""Damaged files end in InputError or in well-formed samples; where a format has a checksum, in the right ones."""

import random

import numpy as np
import pytest

from export_sdk.errors import InputError
from tests.feeds.helpers import X, load, noise, picture, raw

PIXELS = noise(2, 4, 4, 3)
WRITERS = {
    "a.npy": lambda path: np.save(path, PIXELS),
    "a.npz": lambda path: np.savez(path, x=PIXELS),
    "packed.npz": lambda path: np.savez_compressed(path, x=PIXELS),
    "a.raw": lambda path: raw(path, 1),
    **{f"a.{kind}": lambda path: picture(path, PIXELS[0]) for kind in ("png", "jpg", "bmp", "tiff", "webp", "ppm")},
    "list.txt": lambda path: path.write_text("%out:0\nx:0:=one.raw\none.raw\n"),
    "labels.csv": lambda path: path.write_text('file,label\n"one.raw",3\n'),
    "labels.json": lambda path: path.write_text('{"one.raw": 3}'),
    "labels.npy": lambda path: np.save(path, [3]),
    "labels.npz": lambda path: np.savez(path, labels=[3]),
}


def mutated(data, chance):
    at, other = chance.randrange(len(data)), chance.randrange(len(data))
    return chance.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :],
            data[:at] + chance.randbytes(4) + data[at + 4 :],
            data[:at] + data[other:],
            data[:at] + b"\xff\xff\xff\x7f" + data[at + 4 :],
        ]
    )


@pytest.mark.parametrize("name", WRITERS)
def test_mutations(tmp_path, name):
    path, one = tmp_path / name, raw(tmp_path / "one.raw", 1)
    WRITERS[name](path)

    def read():
        samples = load(one, labels=path) if name.startswith("labels") else load(path)
        return [sample["x"] for sample in samples], samples.labels

    data, chance, (right, labels), refused = path.read_bytes(), random.Random(name), read(), 0
    for _ in range(150):
        path.write_bytes(mutated(data, chance))
        try:
            arrays, read_labels = read()
        except InputError:
            refused += 1
            continue
        assert all(a.shape == X.shape and a.dtype == np.float32 and np.isfinite(a).all() for a in arrays)
        if path.suffix in (".npz", ".png"):
            assert np.array_equal(arrays, right) and read_labels == labels
    assert refused > 20


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.raw", "a.png", "list.txt"])
def test_a_file_under_the_name_of_another_format_is_refused(tmp_path, name):
    for other in ("a.npy", "a.npz", "a.raw", "a.png", "list.txt"):
        if other != name:
            WRITERS[other](tmp_path / other)
            with pytest.raises(InputError):
                list(load((tmp_path / other).rename(tmp_path / name)))
