import os
import random
import shutil
from pathlib import Path

import keras
import pytest
import tensorflow.compat.v1 as tf
import tf_keras

import export_sdk
from export_sdk.errors import InputError
from export_sdk.graph import protos
from tests.building import (
    batch_norm,
    checkpoint,
    control_flow,
    noise,
    old_dropout,
    prepared,
    weight,
)
from tests.tflite_files import convert, in_integers

ROUNDS = int(os.environ.get("MUTATION_ROUNDS", "25"))


def network(x):
    flag = tf.placeholder(tf.bool, [])
    y = batch_norm(tf.nn.atrous_conv2d(x, weight("w", 3, 3, 2, 2), 2, "SAME"), "bn", flag)
    return tf.reshape(old_dropout(y, 0.5), [2, -1]) @ weight("head", 32, 2)


def inference_network(x):
    y = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, noise(3, 3, 2, 2), 1, "SAME")), 2, 2, "VALID")
    return tf.reshape(y, [1, -1]) @ noise(8, 3)


def save(kind, folder):
    if kind in ("v1", "v2", "frozen", "text"):
        with control_flow(1):
            path = checkpoint(folder, network, (2, 4, 4, 2), write_version=1 if kind == "v1" else 2)
        (folder / "checkpoint").unlink()
        if kind in ("v1", "v2"):
            return Path(path)
        data = protos.to_bytes(prepared(path).clean.graph)
        shutil.rmtree(folder)
        folder.mkdir()
        (folder / "model.pb").write_bytes(data if kind == "frozen" else str(tf.GraphDef.FromString(data)).encode())
        return folder / "model.pb"
    if kind.endswith("tflite"):
        folder.mkdir()
        settings = in_integers([noise(1, 4, 4, 2)]) if kind == "int8 tflite" else {}
        return convert(folder / "model.tflite", inference_network, noise(1, 4, 4, 2), **settings)
    library = keras if kind == "keras" else tf_keras
    model = library.Sequential(
        [library.Input((4, 4, 2)), library.layers.Conv2D(2, 3), library.layers.BatchNormalization()]
    )
    folder.mkdir()
    model.save(folder / f"model.{kind}")
    return folder / f"model.{kind}"


def mutate(files, chance):
    file = chance.choice(files)
    data, how = bytearray(file.read_bytes()), chance.random()
    if how < 0.15:
        data = data[: chance.randrange(len(data))]
    elif how < 0.25:
        data = chance.choice(files).read_bytes()
    else:
        for _ in range(chance.choice([1, 1, 4])):
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    file.write_bytes(data)


def rewire(graph_def, chance):
    """Damage that keeps the file well-formed: a cycle, a duplicate name, a lost input or attribute, another op."""
    node, other = chance.choice([node for node in graph_def.node if node.input]), chance.choice(graph_def.node)
    how = chance.randrange(6)
    if how == 0:
        node.input[chance.randrange(len(node.input))] = other.name
    elif how == 1:
        node.name = other.name
    elif how == 2:
        node.input.pop()
    elif how == 3:
        node.op = other.op
    elif how == 4:
        node.input.append(other.name)
    elif node.attr:
        del node.attr[chance.choice(sorted(node.attr))]


def unexplained_failures(manifest):
    """A damaged weight may make the source itself give NaN. Any other failure would be a fault of our passes."""
    reasons = [verdict.reason for verdict in (*manifest.parity, *manifest.checks) if verdict.status == "failed"]
    assert bool(reasons) == (manifest.status == "failed")
    return [reason for reason in reasons if "the source model itself gives NaN" not in reason]


def test_only_a_source_that_gives_nan_explains_a_failure(tmp_path, monkeypatch):
    def failed_export(name, build):
        path = checkpoint(tmp_path / name, build, (1, 4))
        manifest = export_sdk.export(path, out_dir=tmp_path / "out", dlc=False).manifest
        assert manifest.status == "failed"
        return manifest

    assert unexplained_failures(failed_export("nan", lambda x: tf.sqrt(x - 2 + 0 * weight("w", 4)))) == []
    write = protos.write
    monkeypatch.setattr(protos, "write", lambda graph, path: write(with_doubled_weights(graph), path))
    assert unexplained_failures(failed_export("wrong", lambda x: x * weight("w", 4))) != []


def with_doubled_weights(graph):
    return graph.with_nodes(node if node.value is None else node.but(value=2 * node.value) for node in graph)


def ends_well(path, out):
    """Whether it was exported. Any error but InputError fails the test."""
    try:
        result = export_sdk.export(path, out_dir=out, dlc=False, sample_count=1)
    except InputError:
        return False
    assert unexplained_failures(result.manifest) == []
    return True


@pytest.mark.parametrize("kind", ["v1", "v2", "frozen", "text", "saved", "h5", "keras", "tflite", "int8 tflite"])
def test_damaged_files_end_in_an_export_or_a_refusal(tmp_path, kind):
    path, chance = save(kind, tmp_path / "model"), random.Random(kind)
    originals = {
        file: data for file in sorted((tmp_path / "model").rglob("*")) if file.is_file() and (data := file.read_bytes())
    }
    outcomes = [ends_well(path, tmp_path / "out")]
    for _ in range(ROUNDS):
        mutate(list(originals), chance)
        outcomes.append(ends_well(path, tmp_path / "out"))
        for file, data in originals.items():
            file.write_bytes(data)
    assert outcomes[0] and not all(outcomes)


def test_rewired_graphs_end_in_an_export_or_a_refusal(tmp_path):
    path, chance = save("v2", tmp_path / "model"), random.Random(0)
    file = path.with_name(path.name + ".meta")
    original, outcomes = file.read_bytes(), []
    for _ in range(ROUNDS * 3):
        meta = tf.MetaGraphDef.FromString(original)
        rewire(meta.graph_def, chance)
        file.write_bytes(meta.SerializeToString())
        outcomes.append(ends_well(path, tmp_path / "out"))
    assert any(outcomes) and not all(outcomes)
