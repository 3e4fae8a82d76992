import json
import re
import shlex

import pytest
import tensorflow as tf

from export_sdk.api.check import check
from export_sdk.errors import InputError
from export_sdk.graph import protos
from tests.api.small_models import command, dense_layers, frozen, reference_checkpoint, v1
from tests.building import checkpoint, prepared, weight
from tests.shared import model_path, needs_shared


def blockers(result):
    return [finding for finding in result.findings if finding.severity == "blocker"]


def proposed_flags(result):
    (cut,) = (finding for finding in result.findings if finding.message.startswith("A cut"))
    return shlex.split(re.fullmatch("Use (.*), and do the rest in the app.", cut.fix)[1])


def test_the_reference_model_passes(capsys):
    status, out = command(capsys, "check", "--soc", "snapdragon 8 gen 3")
    assert status == 0 and "SM8650" in out and "0 blockers" in out


def test_a_chip_without_fp16_blocks_a_float_model(capsys):
    status, out = command(capsys, "check", reference_checkpoint(), "--soc", "qcs6490", "--json")
    document = json.loads(out)
    assert (status, document["status"]) == (3, "blocked") and "no fp16" in document["findings"][0]["message"]
    assert check(reference_checkpoint(), soc="QCS6490", precision="w8a8").status == "passed"


def test_all_blockers_come_at_once_and_the_proposed_cut_converts(capsys, tmp_path):
    def detector(x):
        scores = dense_layers(x)[0]
        boxes = tf.tile(scores[None], [4, 1])
        tf.image.non_max_suppression(boxes, scores, 2)
        tf.math.lgamma(scores, "odd")

    path = frozen(tmp_path / "m.pb", detector, (1, 4))
    result = check(path, split=False)
    blocked = {name for finding in blockers(result) for name in finding.nodes}
    assert "odd" in blocked and any("NonMaxSuppression" in name for name in blocked)
    assert all(finding.fix and finding.evidence for finding in result.findings)
    assert command(capsys, "check", path, *proposed_flags(result))[0] == 0


def in_python(x, name):
    result = v1.py_func(lambda value: pytest.fail("it ran"), [x], tf.float32, name=name)
    return tf.reshape(result, (1, 4))


def test_ops_that_export_refuses_are_blockers_with_a_cut_that_converts(capsys, tmp_path):
    def wrapped(x):
        gain = tf.strings.to_number(tf.io.read_file("gain.txt", "gain"))
        in_python(dense_layers(in_python(x * gain, "before")), "after")

    path = frozen(tmp_path / "m.pb", wrapped, (1, 4))
    result = check(path, inputs=["x"], outputs=["after"])
    assert {"before", "after", "gain"} <= {name for finding in blockers(result) for name in finding.nodes}
    assert command(capsys, "check", path, "--input", "x", "--output", "after")[0] == 3
    flags = [flag.replace("DIMS", "1,4") for flag in proposed_flags(result)]
    assert command(capsys, "check", path, *flags)[0] == 0


@pytest.mark.parametrize("port", [0, 1])
def test_python_after_a_given_input_is_a_blocker_at_any_port(capsys, tmp_path, port):
    path = frozen(tmp_path / "m.pb", lambda x: in_python(tf.split(x, 2, 1, name="s")[port], "python"), (1, 8))
    options = {"inputs": [f"s:{port}:1,4"], "outputs": ["python"]}
    assert "python" in [finding.node for finding in blockers(check(path, **options))]
    assert command(capsys, "check", path, "--input", f"s:{port}:1,4", "--output", "python")[0] == 3
    with pytest.raises(InputError, match=r"'python' \('PyFunc'\), which calls Python"):
        prepared(path, **options)


def test_the_layers_before_an_unknown_op_are_checked_too(tmp_path):
    path = frozen(tmp_path / "m.pb", lambda x: tf.negative(dense_layers(tf.math.lgamma(x, "odd")), "custom"))
    graph = protos.read(path)
    graph.put(graph["custom"].but(op="HomeMade"))
    protos.write(graph, path)
    result = check(path)
    assert [finding.node for finding in blockers(result)] == ["custom", "odd"]


def test_with_python_in_the_middle_it_says_what_was_not_checked(tmp_path):
    def split(x):
        dense_layers(in_python(dense_layers(in_python(dense_layers(x), "one")), "two"))

    result = check(frozen(tmp_path / "m.pb", split, (1, 4)), inputs=["x"])
    assert result.status == "blocked" and "not checked" in result.findings[-1].message


@needs_shared
def test_the_audio_ops_are_one_finding_with_a_cut_at_mfcc(capsys):
    result = check(model_path("kws-dscnn-pb"))
    (audio,) = blockers(result)
    assert {"decoded_sample_data", "AudioSpectrogram", "Mfcc"} <= set(audio.nodes)
    assert proposed_flags(result) == ["--input", "Mfcc:0:1,49,10", "--output", "labels_softmax"]
    assert command(capsys, "check", model_path("kws-dscnn-pb"), *proposed_flags(result))[0] == 0


@needs_shared
@pytest.mark.parametrize("inputs", [[], ["Mfcc:1,25,10"]])
def test_a_loop_is_one_finding(inputs):
    result = check(model_path("kws-lstm-pb"), inputs=inputs, loops="keep")
    (loop,) = (finding for finding in result.findings if any("/while/" in name for name in finding.nodes))
    assert loop.severity == "blocker" and "while loop" in loop.message and len(result.findings) <= 4


@needs_shared
def test_a_loop_that_is_unrolled_is_none():
    assert check(model_path("kws-lstm-pb"), inputs="Mfcc:1,25,10").status == "passed"


@needs_shared
def test_an_overflow_is_a_warning():
    result = check(model_path("trap-fp16-overflow"))
    assert result.status == "passed" and [(f.severity, f.node) for f in result.findings] == [("warning", "energy")]


@needs_shared
def test_the_shape_arithmetic_after_a_loop_is_no_further_blocker():
    result = check(
        model_path("indigo-lstm-ckpt"),
        inputs=["global/Placeholder:1,5,9", "global/Placeholder_1", "global/Placeholder_2"],
        outputs=["global/Reshape_1"],
        loops="keep",
    )
    assert len(blockers(result)) == 1 and not any("A cut" in f.message or "Shape" in f.message for f in result.findings)


def test_state_randomness_and_a_loop_are_listed_together(tmp_path):
    def troubled(x):
        total = weight("total", 1, 4, trainable=False)
        with tf.control_dependencies([v1.assign_add(total, x)]):
            y = (x + total) * v1.random_uniform((1, 4), 2, 3)
        return v1.while_loop(lambda y: tf.reduce_sum(y) < 50, lambda y: tf.abs(y) + 1, [y], return_same_structure=True)[
            0
        ]

    found = blockers(check(checkpoint(tmp_path, troubled, (1, 4)), outputs="y", split=False))
    assert len(found) == 3
    for finding, words in zip(found, ("keeps state", "Random numbers", "depends on the data"), strict=True):
        assert words in finding.message
