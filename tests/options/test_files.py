import json
import sys
import tomllib
from dataclasses import fields
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from export_sdk.errors import InputError
from export_sdk.options.config import ExportConfig
from export_sdk.options.files import make_config, recorded_source_hash
from tests.options.published import schema
from tests.shared import ROOT

NAMES = [field.name for field in fields(ExportConfig)]
ALPHABET = "01.,/-e[] ~\0x："


def from_file(folder, text, name="export.toml", encoding="utf-8", **options):
    (folder / name).write_bytes(text.encode(encoding))
    return make_config(folder / name, **options)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("model", "~/m.pb", Path.home() / "m.pb"),
        ("inputs", "x:1,2", ("x:1,2",)),
        ("inputs", {"x": (1, 2), "y": None}, ("x:[1,2]", "y")),
        ("outputs", ["a", "b:1"], ("a", "b:1")),
        ("consts", {"a": False, "b": np.float32(0.5), "c": np.arange(2)}, ("a=false", "b=0.5", "c=[0,1]")),
        ("input_range", "−1，1.5", (-1, 1.5)),
        ("input_range", [0, 255], (0, 255)),
        ("mean", 127.5, (127.5,)),
        ("mean", "[1, 2 3]", (1, 2, 3)),
        ("std", np.array([1, 2]), (1, 2)),
        ("scale", "1/255", 1 / 255),
        ("seed", np.int64(3), 3),
        ("color", " Grey", "gray"),
        ("dlc", "False", False),
        ("soc", 888, "888"),
        ("seed", None, 0),
    ],
)
def test_values_as_people_give_them(name, value, expected):
    assert getattr(make_config(**{name: value}), name) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "--precision cannot be 'int4'. Give one of float, w8a8, w8a16, auto"),
        ({"sample_count": 0}, "--sample-count cannot be 0. Give 1 or more"),
        ({"max_accuracy_drop": 101}, "Give 100 or less"),
        ({"emulator_timeout": 0}, "Give more than 0"),
        ({"scale": 0}, "other than 0"),
        ({"dlc": "maybe"}, "true or false"),
        ({"seed": 1.5}, "whole number"),
        ({"seed": True}, "whole number"),
        ({"std": "1,0,1"}, "other than 0"),
        ({"scale": "nan"}, "a number"),
        ({"mean": []}, "one number"),
        ({"input_range": "1,-1"}, "the lower first"),
        ({"out_dir": ""}, "a path"),
        ({"outputs": [""]}, "--output"),
        ({"outptus": "y"}, "Did you mean 'outputs'"),
        ({"input": "x", "inputs": "y"}, "twice"),
        ({"config": 3}, "Give a path"),
        ({"config": "absent.toml"}, "Cannot read"),
        ({"config": ExportConfig(resize="fold")}, "stretch"),
    ],
)
def test_bad_values_name_the_option_and_the_fix(options, message):
    with pytest.raises(InputError, match=message):
        make_config(**options)


@settings(max_examples=60)
@given(
    st.sampled_from(NAMES),
    st.recursive(
        st.booleans() | st.floats() | st.integers() | st.text(ALPHABET) | st.binary(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(ALPHABET), inner),
        max_leaves=4,
    ),
)
def test_any_value_is_refused_or_settles(name, value):
    try:
        config = make_config(**{name: value})
    except InputError as error:
        assert error.fix
    else:
        assert make_config(config) == config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        'model = "模型/m.pb"\r\ninput = "x"\r\nSample-Count = 2\r\nsdk = 2.50\r\nno-dlc = true\r\nconst = {keep = 1.0}',
        '{"model": "模型\\\\m.pb", "inputs": ["x"], "sample_count": 2, "sdk": 2.50, "dlc": false,"consts": "keep=1.0"}',
    ],
)
def test_files_in_either_language_spelling_and_encoding(tmp_path, text, encoding):
    assert from_file(tmp_path, text, "config.txt", encoding) == ExportConfig(
        model=tmp_path / "模型/m.pb", inputs=("x",), sample_count=2, sdk="2.50", dlc=False, consts=("keep=1.0",)
    )


@pytest.mark.parametrize(
    "text",
    [
        '```toml\noutputs =\u00a0["a//b,]\u00a0c"]\n```\n',
        '// mine\n{"outputs":\u00a0["a//b,]\u00a0c", /* "d",\n */ ], // it\'s last\n}',
    ],
)
def test_what_editors_and_web_pages_add_is_passed_over_outside_strings(tmp_path, text):
    assert from_file(tmp_path, text, "config").outputs == ("a//b,]\u00a0c",)


def test_a_comment_changes_no_value(tmp_path):
    config = from_file(tmp_path, r'/* C:\mine */ {"sdk": 2.50, "model": "a\my.pb", "tag": "\ud83d\ude00\\"}', "c.json")
    assert (config.sdk, config.model, config.tag) == ("2.50", tmp_path / "a/my.pb", "😀\\")


def test_strict_or_cut_off_json_does_without_the_slow_parser(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "json5", None)
    assert from_file(tmp_path, '{"seed": 1}', "c.json").seed == 1
    with pytest.raises(InputError, match="not valid JSON"):
        from_file(tmp_path, '{"seed": 1', "c.json")


def test_options_win_and_keep_their_own_base(tmp_path):
    text = 'builder = "net.py:build"\nsamples = "a"\nout_dir = "out"\noutputs = ["a", "b"]\ndlc = true'
    config = from_file(tmp_path, text, samples="b", outputs=["c"], dlc=False, out_dir=None)
    assert (config.samples, config.outputs, config.dlc) == (Path("b"), ("c",), False)
    assert (config.builder, config.out_dir) == (f"{tmp_path}/net.py:build", tmp_path / "out")
    assert recorded_source_hash(tmp_path / "export.toml") is None


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.toml", "precison = 'auto'", "c.toml has the unknown option 'precison'. Did you mean 'precision'"),
        ("c.toml", "[target]\nsoc = 'SM8650'", "top level"),
        ("c.toml", "seed = -1", "seed in .*c.toml cannot be -1"),
        ("c.toml", "seed = 1\nsoc = SM8650", "not valid TOML.*line 2"),
        ("c.toml", r'out_dir = "out\release"', "forward slashes"),
        ("c.toml", r'model = "models\my.pb"', "forward slashes"),
        ("c.toml", " \n", "empty"),
        ("c.json", '{"seed": 1, "seed": 2}', "twice"),
        ("c.json", '// mine\n{"seed": 1, "seed": 2}', "twice"),
        ("c.json", '// mine\n{"seed": 1 "sdk": 2}', "not valid JSON"),
        ("c.json", r'{"model": "models\my.pb"}', "forward slashes"),
        ("c.json", "[1]", "holds no options"),
        ("c.json", "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, text, name)


@pytest.mark.parametrize("name", ["reference.toml", "reference.json", "photos.toml"])
def test_sample_configs_follow_the_schema(name):
    path = ROOT / "samples" / name
    document = (json.loads if path.suffix == ".json" else tomllib.loads)(path.read_text("utf-8"))
    jsonschema.validate(document, schema("config"))
    assert make_config(path).outputs == tuple(document["outputs"])
