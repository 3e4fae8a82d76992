import numpy as np
import pytest
import tensorflow as tf

import export_sdk
from export_sdk.errors import InputError
from tests.feeds.helpers import load, raw, refusal, tensor

RIGHT = ((2,), (0,), (1,))


@pytest.fixture
def folder(tmp_path):
    for name in ("a 1.raw", "b.raw", "sub/é.raw"):
        raw(tmp_path / "data" / name, 1)
    return tmp_path / "data"


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1\n",
        "\ufefflabel\r\n2\r\n\r\n0\r\n1",
        "2E+00\n0.000000000000000000e+00\n１\n",
        "b.raw 0\nsub/é.raw 1\na 1.raw 2\nunused.raw 9\n",
        "0 b.raw\n1 é.raw\n2 a 1.raw\n",
        'My labels\n\nFile;Label\n"B.RAW";0\n;\nsub\\é.raw ; 1\na 1;2\n',
        "sep=,\nid,file,label\n7,/old/place/b.raw,0\n8,é.raw,1\n9,a 1.raw,2\n",
        ",label\n0,2\n1,0\n2,1\n",
        ",0\n0,2\n1,0\n2,1\n",
        ",0\nb.raw,0\na 1.raw,2\né.raw,1\n",
        ",0,1\n7,b.raw,0\n3,a 1.raw,2\n5,é.raw,1\n",
        "b.raw\t0\tcat\né.raw\t1\tdog\na 1.raw\t2\tfox\n",
    ],
)
def test_tables_as_people_write_them(folder, text):
    (folder / "labels.csv").write_text(text, "utf-8")
    samples = load(folder, labels=folder / "labels.csv")
    assert samples.labels == RIGHT and not samples.notes


@pytest.mark.parametrize("text", ["[2, 0, 1]", '{"b.raw": 0, "a 1.raw": "2", "sub/é.raw": 1}'])
def test_json(folder, tmp_path, text):
    (tmp_path / "labels.json").write_text(text, "utf-16")
    assert load(folder, labels=tmp_path / "labels.json").labels == RIGHT


@pytest.mark.parametrize("array", [np.uint8([2, 0, 1]), np.float32([[2], [0], [1]]), np.eye(3)[[2, 0, 1]]])
def test_arrays(folder, tmp_path, array):
    np.save(tmp_path / "labels.npy", array)
    assert load(folder, labels=tmp_path / "labels.npy").labels == RIGHT


def test_labels_follow_the_rows_into_batches(folder, tmp_path):
    (tmp_path / "labels.txt").write_text("2\n0\n1\n")
    assert load(folder, tensor(shape=(2, 4, 4, 3)), labels=tmp_path / "labels.txt").labels == ((2, 0),)
    assert load(folder, tensor(shape=(4, 4, 4, 3)), labels=tmp_path / "labels.txt").labels == ((2, 0, 1, 2),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2\n0\n", "2 labels for 3 samples"),
        ("cat\ndog\n", "2 class names for 3 samples"),
        ("cat\n1\n0\n", "2 labels for 3 samples"),
        ("a 1.raw,fox\nb.raw\né.raw,dog\n", "two columns"),
        ("2\n-1\n1\n", "Line 2 of 'labels.txt' has '-1'"),
        ("2\n0.5\n1\n", "'0.5'"),
        ("2\n1.000\n1\n", "'1.000'"),
        ("a 1.raw,2\nb.raw,0\n", "no label for the sample 'sub/é.raw'"),
        ("a 1.raw,2\nb.raw,0\nb.raw,1\né.raw,1\n", "several labels"),
        ("a 1.raw,n/a\nb.raw,0\né.raw,1\n", "'n/a' where a class index belongs"),
        ("", "is empty"),
        ("0,2\n1,0\n2,1\n", "no header"),
        ("a 1.raw,2\nb.raw\né.raw,1\n", "Line 2"),
    ],
)
def test_unclear_labels_are_refused(folder, tmp_path, text, words):
    (tmp_path / "labels.txt").write_text(text, "utf-8")
    assert words in refusal(folder, labels=tmp_path / "labels.txt")


def test_a_name_that_two_samples_share_labels_neither(tmp_path):
    raw(tmp_path / "data/cat/1.raw", 1)
    raw(tmp_path / "data/dog/1.raw", 1)
    (tmp_path / "labels.txt").write_text("cat/1.raw 0\n")
    assert "no label for the sample 'dog/1.raw'" in refusal(tmp_path / "data", labels=tmp_path / "labels.txt")


def test_scores_are_no_labels(folder, tmp_path):
    np.save(tmp_path / "labels.npy", np.full((3, 2), 0.5))
    assert "not one-hot" in refusal(folder, labels=tmp_path / "labels.npy")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "red fox\ncat\ndog\n"),
        ("labels.txt", "b.raw cat\na 1.raw red fox\né.raw dog\n"),
        ("labels.csv", "label,file\ncat,b\nred fox,a 1\ndog,é\n"),
        ("labels.csv", ",0\n0,red fox\n1,cat\n2,dog\n"),
        ("labels.csv", ",file,class\n4,b.raw,cat\n2,a 1.raw,red fox\n9,é.raw,dog\n"),
        ("labels.json", '{"b.raw": "cat", "a 1.raw": "red fox", "é.raw": "dog"}'),
        ("labels.npy", ""),
    ],
)
def test_class_names_are_numbered_in_sorted_order(folder, tmp_path, name, text):
    np.save(tmp_path / "labels.npy", ["red fox", "cat", "dog"])
    if text:
        (tmp_path / name).write_text(text, "utf-8")
    samples = load(folder, labels=tmp_path / name)
    assert samples.labels == RIGHT and "'cat', 'dog', 'red fox'" in samples.notes[-1]


@pytest.fixture
def classes(tmp_path):
    for name in ("cat/1.raw", "cat/more/2.raw", "dog/1.raw"):
        raw(tmp_path / "data" / name, 1)
    return tmp_path / "data"


def test_subfolders_are_classes(classes, tmp_path):
    assert load(classes, labels=classes).labels == ((0,), (0,), (1,))
    assert "another folder" in refusal(classes, labels=tmp_path)
    raw(classes / "loose.raw", 1)
    assert "'loose.raw' is in no class subfolder" in refusal(classes, labels=classes)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.txt", "dog\nfox\ncat\n"), ("a.txt", "0 dog\n1 fox\n2 cat\n"), ("a.json", '{"cat": 2, "dog": 0}')],
)
def test_a_list_of_classes_gives_the_subfolders_their_order(classes, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    samples = load(classes, labels=tmp_path / name)
    assert samples.labels == ((2,), (2,), (0,)) and not samples.assumed


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a", "b", "c", "d"], None),
        (["0", "1", "2", "3"], None),
        (["a", "b", "d", "c"], "'c' was given the index 2, but the source mostly answers 3"),
        (["a", "b", None, "d"], "3 class names and the model 4"),
    ],
)
def test_an_assumed_order_must_fit_the_model(tmp_path, names, words):
    for index, name in enumerate(names):
        for number in range(4 if name else 0):
            (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / "data" / name / f"{number}.npy", np.eye(4, dtype="float32")[index] * (number + 2))
    function = tf.function(lambda x: tf.nn.softmax(x), input_signature=[tf.TensorSpec((1, 4))])
    options = {"samples": tmp_path / "data", "out_dir": tmp_path / "out", "dlc": False}
    if words:
        with pytest.raises(InputError, match=words):
            export_sdk.export(function, labels=tmp_path / "data", **options)
    (tmp_path / "order.txt").write_text("\n".join(name or "absent" for name in names))
    result = export_sdk.export(function, labels=tmp_path / ("order.txt" if words else "data"), **options)
    assert result.manifest.samples.labels.count((3,)) == 4
