import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.errors import InputError
from export_sdk.graph import protos
from export_sdk.graph.cut import renamed
from tests.building import (
    assert_close,
    checkpoint,
    const,
    exported_result,
    graph_of,
    inference_result,
    noise,
    ops_of,
    prepared,
    weight,
)

X = noise(1, 4)


def dense(x):
    left, right = tf.split(tf.tanh(x @ const(4, 6), name="inner"), 2, 1, name="halves")
    return left * right


@pytest.fixture
def frozen(tmp_path):
    protos.write(graph_of(dense, (None, 4)), tmp_path / "model.pb")
    return tmp_path / "model.pb"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_graph_as_editors_save_it(frozen, encoding):
    text = frozen.with_name("graph.txt")
    text.write_text("# saved by hand\n" + str(tf.GraphDef.FromString(frozen.read_bytes())), encoding, newline="\r\n")
    assert_close(exported_result(prepared(text), X), inference_result(dense, X))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"hello", "not a TensorFlow graph"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not a TensorFlow graph"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\x1c\0\0\0TFL3", "TFLite model, or it is damaged"),
        (b"PK\x03\x04", "zip"),
    ],
)
def test_a_foreign_file_is_named(frozen, content, words):
    frozen.write_bytes(content)
    with pytest.raises(InputError, match=words):
        prepared(frozen)


@pytest.mark.parametrize(
    "spec", ["x", "x:0", "x:4", "x:0:1,4", "x:1x4", " x:[1, 4]", "x：0：（1，4）", "x:?,4", "'x:(None, 4)'"]
)
def test_inputs_as_people_type_them(frozen, spec):
    (endpoint,) = prepared(frozen, inputs=spec).clean.inputs
    assert (endpoint.name, endpoint.source, endpoint.shape) == ("x", "x:0", (1, 4))


def test_inputs_and_outputs_at_any_port(frozen):
    clean = prepared(frozen, inputs=["halves:0", "halves:1"]).clean
    assert [(e.name, e.source, e.shape) for e in clean.inputs] == [
        ("halves", "halves:0", (1, 3)),
        ("halves_1", "halves:1", (1, 3)),
    ]
    clean = prepared(frozen, outputs=["halves:1", "inner"]).clean
    assert [(e.name, e.shape) for e in clean.outputs] == [("halves_1", (1, 3)), ("inner", (1, 6))]
    result = prepared(frozen, inputs=["x", "halves:0"])
    assert "Split" in ops_of(result.clean.graph) and len(result.clean.inputs) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": "iner"}, "Did you mean 'inner'"),
        ({"outputs": "halves:2"}, "no port 2"),
        ({"outputs": "y:1,3"}, "without a shape"),
        ({"outputs": ["y", "y:0"]}, "twice"),
        ({"inputs": "x:1,2,2"}, "rank 2"),
        ({"inputs": "x:1,5"}, "contradicts"),
        ({"inputs": "x:0,4"}, "positive sizes"),
        ({"inputs": "x:1000000x1000000"}, "past the limit"),
        ({"inputs": "x:1,4:int32"}, "is float32"),
        ({"inputs": "halves:0"}, "also need 'x:0'"),
        ({"inputs": ["x", "inner"]}, "do not depend on --input 'x:0'"),
        ({"inputs": "y", "outputs": "y"}, "both an input and an output"),
        ({"consts": "inner=yes please"}, "not understood"),
        ({"consts": "x=[[1, 2, 3, 4]]"}, "no input"),
        ({"signature": "serve"}, "for SavedModels"),
    ],
)
def test_bad_endpoints_are_refused(frozen, options, words):
    with pytest.raises(InputError, match=words):
        prepared(frozen, **options)


def test_outputs_are_found_past_a_python_op_that_the_named_input_feeds(tmp_path):
    def build(x):
        return tf.reshape(tf.py_func(abs, [x], tf.float32), [1, 4]) @ const(4, 2)

    protos.write(graph_of(build, (1, 4)), tmp_path / "m.pb")
    with pytest.raises(InputError, match=r"calls Python.*--input 'PyFunc:0'"):
        prepared(tmp_path / "m.pb", inputs="x")


def test_a_number_that_fits_as_port_and_as_shape_is_asked_about(tmp_path):
    protos.write(graph_of(lambda x: tf.add(*tf.split(x, 2, 1, name="pair")), (None, 2)), tmp_path / "m.pb")
    with pytest.raises(InputError, match="a port or a shape"):
        prepared(tmp_path / "m.pb", inputs="pair:1")


def test_open_sizes_get_a_command_to_paste(tmp_path):
    protos.write(
        graph_of(lambda x: tf.nn.conv2d(x, const(5, 5, 3, 1), 1, "VALID"), (None, None, None, 3)), tmp_path / "m.pb"
    )
    with pytest.raises(InputError, match="--input x:0:1,HEIGHT,WIDTH,3 --output y:0"):
        prepared(tmp_path / "m.pb")
    with pytest.raises(InputError, match="do not fit at 'Conv2D'"):
        prepared(tmp_path / "m.pb", inputs="x:2,2,3")


@pytest.mark.parametrize(
    "output", ["save/restore_all", "save/Const", "save/RestoreV2", "Adam", "w/Adam", "Adam/update_w/ApplyAdam"]
)
def test_the_saver_and_the_optimiser_are_no_outputs(tmp_path, output):
    def build(x):
        y = x @ weight("w", 4, 4)
        tf.train.AdamOptimizer().minimize(tf.reduce_sum(tf.square(y - tf.placeholder(tf.float32))))
        return y

    with pytest.raises(InputError, match=r"saver or the optimiser.*Likely outputs: 'y:0'"):
        prepared(checkpoint(tmp_path, build), outputs=output)


def test_an_unknown_op_matters_only_on_the_way_to_an_output(frozen):
    graph = protos.read(frozen)
    graph.put(graph["y"].but(op="VendorOp"))
    protos.write(graph, frozen)
    assert prepared(frozen, outputs="inner").clean.outputs[0].shape == (1, 6)
    with pytest.raises(InputError, match="not an op of this TensorFlow"):
        prepared(frozen, outputs="y")


@pytest.mark.parametrize("name", ["../../up", "$(touch made)", "<script>'\"", "two\nlines", "输出"])
def test_odd_names_stay_text(frozen, name):
    protos.write(renamed(protos.read(frozen), {"x": name + "x", "y": name}), frozen)
    result = export_sdk.export(frozen, out_dir=frozen.parent / "deep" / "er" / "out", dlc=False)
    assert result.passed and result.manifest.outputs[0].source == name + ":0"
    assert len((result.bundle / "model.pb.info").read_text().splitlines()) == 4
    assert {
        file.parent for file in frozen.parent.rglob("*") if file.is_file() and result.bundle not in file.parents
    } == {frozen.parent}
    assert "<script>'" not in (result.bundle / "report.html").read_text("utf-8")
