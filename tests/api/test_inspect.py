import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from export_sdk.api.inspect import inspect
from export_sdk.api.run import run
from export_sdk.errors import InputError
from export_sdk.graph import protos
from export_sdk.graph.shapes.sketch import sketch_shapes
from export_sdk.inspection.patterns import name_filter
from tests.api.small_models import command, dense_layers, frozen, reference_bundle, reference_checkpoint, v1
from tests.building import indexed
from tests.shared import ROOT, model_index, model_path, needs_shared


def test_the_reference_checkpoint(capsys):
    status, out = command(capsys, "inspect", reference_checkpoint(), "--json")
    document = json.loads(out)
    shapes = {variable["name"]: variable["shape"] for variable in document["variables"]}
    assert status == 0 and shapes == {"conv_weight": [3, 3, 3, 3], "fc_weight": [108, 10], "fc_bias": [1, 10]}
    assert (document["parameters"]["trainable"], document["parameters"]["total"]) == (1171, 1171)
    ends = [(end["name"], end["shape"]) for end in document["inputs"] + document["outputs"]]
    assert ends == [("input0", [1, 6, 6, 3]), ("add", [1, 10])]


def test_the_summary_ends_in_a_command_that_works(capsys, tmp_path):
    status, out = command(capsys, "inspect", reference_checkpoint())
    assert status == 0 and "1,171 trainable" in out and "Conv2D" in out and len(out.splitlines()) < 25
    words = shlex.split(out.splitlines()[-1])
    assert command(capsys, *words[words.index("export") :], "--no-dlc", "--out-dir", tmp_path / "out")[0] == 0


def test_piped_lists_have_one_tab_separated_row_a_line(capsys):
    _, out = command(capsys, "inspect", reference_checkpoint(), "--variables", "--match", "fc_*")
    assert out == "fc_bias\t[1,10]\tfloat32\t10\ttrainable\nfc_weight\t[108,10]\tfloat32\t1080\ttrainable\n"
    _, out = command(capsys, "inspect", reference_checkpoint(), "--nodes", "--match", "^conv0$")
    assert [line.split("\t")[:2] for line in out.splitlines()] == [["conv0", "Conv2D"]]


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("conv", ["net/conv1/w", "deconv/w"]),
        ("CONV*", ["net/conv1/w"]),
        ("*/w", ["net/conv1/w", "deconv/w"]),
        (r"conv\d", ["net/conv1/w"]),
        ("^de.*|concat", ["deconv/w", "concat"]),
    ],
)
def test_patterns(pattern, matches):
    assert list(filter(name_filter(pattern), ["net/conv1/w", "deconv/w", "concat"])) == matches


def test_a_broken_pattern_is_refused():
    with pytest.raises(InputError, match="regular expression"):
        name_filter("conv(")


def test_values_are_flagged(capsys, tmp_path):
    weights = {"broken": [1, np.nan, np.inf, 3], "dead": [0] * 4, "fine": [1, 2, 3, 4]}
    path = frozen(tmp_path / "m.pb", lambda x: [x * tf.constant(w, tf.float32, name=n) for n, w in weights.items()])
    shown = {one.name: (one.flags, one.mean) for one in inspect(path, values="*").values}
    assert shown == {"broken": (("1 NaN", "1 infinite"), 2), "dead": (("all zero",), 0), "fine": ((), 2.5)}
    assert "[1. 2. 3. 4.]" in command(capsys, "inspect", path, "--values", "fine:0")[1]
    with pytest.raises(InputError, match="Did you mean 'fine'"):
        inspect(path, values="fin")
    with pytest.raises(InputError, match="run --fetch"):
        inspect(path, values="mul")


def test_a_dump_holds_what_tensorflow_reads(tmp_path):
    inspect(reference_checkpoint(), dump=tmp_path / "all.npz")
    reader = tf.train.load_checkpoint(str(reference_checkpoint()))
    with np.load(tmp_path / "all.npz") as dumped:
        assert set(dumped) == set(reader.get_variable_to_shape_map())
        assert all(np.array_equal(dumped[name], reader.get_tensor(name)) for name in dumped)


@pytest.mark.parametrize("option", ["dump", "structure"])
def test_the_model_is_never_overwritten(tmp_path, option):
    path = frozen(tmp_path / "m.pb", dense_layers)
    before = path.read_bytes()
    with pytest.raises(InputError, match="reads"):
        inspect(path, **{option: path})
    with pytest.raises(InputError, match="Cannot write"):
        inspect(path, **{option: path / "inside"})
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt"])
def test_the_structure_of_a_checkpoint_serves_as_its_graph(tmp_path, name):
    inspect(reference_checkpoint(), structure=tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"node {") == name.endswith("txt")
    result = run(reference_checkpoint(), graph=tmp_path / name, fetch="add")
    assert result.samples[0].tensors["add"].mean == pytest.approx(13562.22)


def test_the_structure_of_a_frozen_graph_has_no_weights_and_cannot_be_run(tmp_path):
    inspect(frozen(tmp_path / "m.pb", dense_layers), structure=tmp_path / "bare.pb")
    assert all(node.value is None for node in protos.read(tmp_path / "bare.pb"))
    assert "not frozen" in inspect(tmp_path / "bare.pb").notes[0]
    with pytest.raises(InputError):
        run(tmp_path / "bare.pb")


def test_tensorboard_reads_the_log(tmp_path):
    inspect(reference_checkpoint(), tensorboard=tmp_path / "log")
    assert "conv0" in {node.name for node in EventAccumulator(str(tmp_path / "log")).Reload().Graph().node}


def test_a_checkpoint_without_a_meta_file(tmp_path):
    shutil.copytree(reference_checkpoint().parent, tmp_path / "c", ignore=shutil.ignore_patterns("*.meta"))
    result = inspect(tmp_path / "c")
    assert result.parameters.trainable == 1171 and "--builder" in result.export_arguments and not result.inputs
    with pytest.raises(InputError, match="no graph"):
        inspect(tmp_path / "c", nodes=True)


def test_switches_are_not_inputs(tmp_path):
    def build(x):
        tf.identity(tf.nn.dropout(dense_layers(x), rate=1 - v1.placeholder(tf.float32, (), "keep")), "y")

    result = inspect(frozen(tmp_path / "m.pb", build))
    assert [(one.name, one.value) for one in result.switches] == [("keep", 1)]
    assert [one.name for one in (*result.inputs, *result.outputs)] == ["x", "y"]


def test_a_bundle_shows_its_manifest(capsys):
    status, out = command(capsys, "inspect", reference_bundle())
    assert status == 0 and "frozen" in out and "passed" in out
    result = inspect(reference_bundle())
    assert (result.format, result.manifest.status, result.outputs[0].shape) == ("bundle", "passed", (1, 10))


def test_sketched_shapes_are_those_of_tensorflow():
    with tf.Graph().as_default() as built:
        x = tf.pad(v1.placeholder(tf.float32, (None, 17, 20, 3)), [[0, 0], [1, 2], [0, 1], [0, 0]])
        x = tf.nn.conv2d(x, np.ones((3, 2, 3, 4), "f"), (2, 1), "VALID") + np.ones(4, "f")
        x = tf.nn.depthwise_conv2d(tf.nn.max_pool2d(x, 3, 2, "SAME"), np.ones((2, 2, 4, 2), "f"), [1] * 4, "VALID")
        x = tf.transpose(tf.nn.depth_to_space(tf.concat([x, tf.nn.relu(x)], -1), 2), [0, 3, 1, 2])
        x = tf.squeeze(tf.reduce_mean(x, [2, 3], keepdims=True), [2, 3])
        tf.argmax(tf.matmul(tf.reshape(x, [-1, 4]), np.ones((7, 4), "f"), transpose_b=True), 1)
    expected = {op.name: tuple(op.outputs[0].shape) for op in built.get_operations()}
    assert sketch_shapes(indexed(built.as_graph_def()), list(expected)) == expected


def test_help_inspect_and_a_bad_spec_import_nothing_heavy(tmp_path):
    model, bundle, graph = map(str, (reference_checkpoint(), reference_bundle(), frozen(tmp_path / "m", dense_layers)))
    files = ["--dump", "w.npz", "--tensorboard", "log", "--structure", "s.pbtxt", "--values", "fc_bias", "--nodes"]
    good = [["--help"], ["inspect", model], ["inspect", model, *files], ["inspect", graph], ["inspect", bundle]]
    good += [[name, "--help"] for name in ("inspect", "run", "compare", "check")]
    bad = [[*start, model, "--input", "x:1,a"] for start in (["export"], ["run"], ["check"], ["compare", model])]
    script = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from export_sdk.cli.main import main\n"
        f"statuses = [main(arguments) for arguments in {good + bad!r}]\n"
        "print(statuses, sorted({'tensorflow', 'cv2', 'onnxruntime'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == f"{[0] * len(good) + [2] * len(bad)} []"


@pytest.mark.parametrize("flags", [["--json"], ["--variables", "--input", "input0:1,6,6,3"], ["--values", "fc_bias"]])
def test_help_and_inspect_of_a_model_import_no_parser_of_options_or_text(flags):
    script = (
        "import sys; from export_sdk.cli.main import main\n"
        f"statuses = main(['--help']), main(['inspect', {str(reference_checkpoint())!r}, *{flags}])\n"
        "print(statuses, {'pydantic', 'json5', 'natsort', 'charset_normalizer'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).endswith("(0, 0) set()\n")


@needs_shared
@pytest.mark.parametrize("name", model_index())
def test_every_public_model(name):
    result, facts = inspect(model_path(name)), model_index()[name]
    assert result.parameters.trainable > 0
    if facts.get("auto"):
        assert {one.source for one in result.inputs} == {spec["name"] for spec in facts["inputs"]}
        assert {one.source for one in result.outputs} >= set(facts["outputs"])
