import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

from export_sdk.errors import InputError
from export_sdk.options.batch_file import chip_names, read_batch_file
from export_sdk.options.files import make_config
from tests.options.published import schema

FILE = """
soc = ["SM8650", "8 Gen 2"]
sdk = 2.50
out-dir = "release"
[models.first]
model = "a.pb"
[models."second-1.0"]
model = "b.h5"
custom-objects = "layers.py"
soc = "QCS6490"
"""


def written(folder, text, name="batch.toml"):
    (folder / name).write_text(text)
    return folder / name


def test_a_table_wins_over_the_top_level_and_paths_start_at_the_file(tmp_path):
    first, second = read_batch_file(written(tmp_path, FILE)).models.values()
    assert (chip_names(first.soc), chip_names(second.soc)) == (["SM8650", "8 Gen 2"], ["QCS6490"])
    assert (first.sdk, second.sdk, first.custom_objects) == ("2.50", "2.50", None)
    assert (second.model, second.out_dir) == (tmp_path / "b.h5", tmp_path / "release")
    assert second.custom_objects == str(tmp_path / "layers.py")


def test_json_works_and_a_given_folder_wins(tmp_path):
    plan = read_batch_file(written(tmp_path, json.dumps(tomllib.loads(FILE)), "batch.json"), out_dir="else", junit=None)
    assert plan.shared.out_dir == plan.models["first"].out_dir == Path("else")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('model = "a.pb"', "no table of models"),
        ('[[models]]\nmodel = "a.pb"', "no table of models"),
        ('[models]\na = "a.pb"', "models.a of .* is no table"),
        ("[models.a]\nseed = 1", "names no model"),
        ('[models.a]\nmodel = "a.pb"\nprecison = "auto"', "models.a of .* 'precison'. Did you mean 'precision'"),
        ('[models.a]\nmodel = "a.pb"\nseed = -1', "seed in models.a of .* cannot be -1"),
        ('[models.a]\nmodel = "a.pb"\nsoc = []', "soc in models.a of .* a list of chips"),
        ('[models.a]\nmodel = "a.pb"\nout_dir = "x"', "Move it to the top level"),
        ('[defaults]\nseed = 1\n[models.a]\nmodel = "a.pb"', "Options go at the top level"),
        ('[b]\nmodel = "b.pb"\n[models.a]\nmodel = "a.pb"', r"Head it \[models.b\]"),
        ('[models."../a"]\nmodel = "a.pb"', "cannot be a folder's"),
        ('[models.a]\nmodel = "a.pb"\n[models.A]\nmodel = "a.pb"', "'A' in .* clashes with 'a'"),
        ('[models."index.html"]\nmodel = "a.pb"', "clashes"),
    ],
)
def test_a_fault_is_named_with_its_table(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read_batch_file(written(tmp_path, text))


def test_a_batch_file_is_no_config(tmp_path):
    with pytest.raises(InputError, match="Run it with the command `batch`"):
        make_config(written(tmp_path, FILE))


def test_an_editor_knows_the_file():
    validator = jsonschema.Draft202012Validator(schema("batch"))
    assert validator.is_valid(tomllib.loads(FILE))
    for fault in ({}, {"models": {"a": {"junit": "x"}}}, {"models": {"a": {"seed": -1}}}):
        assert not validator.is_valid(fault)
