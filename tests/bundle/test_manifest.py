import json
import math
import os
import random
from dataclasses import fields, replace
from pathlib import Path

import jsonschema
import pytest

from export_sdk.bundle.info import write_info
from export_sdk.bundle.manifest import Manifest, SourceRecord, altered_files, is_bundle, read_manifest, write_manifest
from export_sdk.errors import InputError, InternalError
from export_sdk.options.config import ExportConfig
from export_sdk.options.files import make_config, recorded_source_hash
from export_sdk.records import Endpoint, Hop, LayerParity
from tests.bundle.made_up import HOSTILE, edit_manifest, failed_manifest, manifest, write_bundle
from tests.options.published import schema


def test_every_record_comes_back_as_it_was(tmp_path):
    record = replace(failed_manifest(HOSTILE, 5), config=ExportConfig(mean=(1.0, 2.0), out_dir=tmp_path))
    written = write_bundle(tmp_path, record)
    assert read_manifest(tmp_path) == written
    assert replace(written, files={}, config=record.config) == record


@pytest.mark.parametrize(
    ("used", "color"), [([], None), (["as stored"], None), (["gray"], "gray"), (["gray", "rgb"], "rgb")]
)
def test_the_default_colour_is_recorded_once_images_were_read(tmp_path, used, color):
    contracts = {f"input{index}": {"color": name} for index, name in enumerate(used)}
    assert write_manifest(tmp_path, manifest(preprocessing=contracts)).config.color == color


def test_the_schemas_are_valid_and_name_every_field(tmp_path):
    for name, kind in (("manifest", Manifest), ("config", ExportConfig)):
        jsonschema.Draft202012Validator.check_schema(schema(name))
        assert {field.name for field in fields(kind)} <= schema(name)["properties"].keys()
    write_bundle(tmp_path)
    jsonschema.validate(json.loads((tmp_path / "manifest.json").read_bytes())["config"], schema("config"))


def test_infinity_and_undecodable_paths_are_strict_json(tmp_path):
    hop = Hop("frozen", "failed", layers=(LayerParity("a", "Exp", True, math.inf),))
    model = Path(os.fsdecode(b"/models/caf\xe9.pb"))
    write_manifest(tmp_path, manifest(parity=(hop,), config=ExportConfig(model=model)))
    json.loads((tmp_path / "manifest.json").read_text("utf-8"), parse_constant=pytest.fail)
    assert (read_manifest(tmp_path).parity, read_manifest(tmp_path).config.model) == ((hop,), model)


def test_a_manifest_that_breaks_its_schema_is_not_written(tmp_path):
    with pytest.raises(InternalError, match="status"):
        write_manifest(tmp_path, manifest(status="skipped"))
    assert not is_bundle(tmp_path)


def test_a_moved_bundle_replays_and_not_into_its_old_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = make_config(
        model="a/m.pb", samples="out/mine.npy", builder="a/net.py:build", out_dir="out", junit="j.xml", sdk="2.50"
    )
    (tmp_path / "out").mkdir()
    (tmp_path / "out/mine.npy").symlink_to(tmp_path / "elsewhere.npy")
    source = SourceRecord(tmp_path / "staging/checkpoint/m", "checkpoint", "f00d")
    write_bundle(tmp_path / "staging", manifest(config=config, source=source))
    moved = (tmp_path / "staging").rename(tmp_path / "moved")
    text = (moved / "manifest.json").read_text("utf-8")
    assert str(tmp_path / "out") not in text and "staging" not in text
    monkeypatch.chdir(moved)
    assert make_config(moved / "manifest.json") == make_config(moved) == ExportConfig(
        model=tmp_path / "a/m.pb", samples=moved / "mine.npy", builder=f"{tmp_path}/a/net.py:build", sdk="2.50"
    )  # fmt: skip
    assert recorded_source_hash(moved / "manifest.json") == "f00d"


def test_custom_objects_in_a_bundle_move_with_it(tmp_path):
    write_bundle(tmp_path / "out", manifest(config=make_config(custom_objects=str(tmp_path / "out/layers.py"))))
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert make_config(moved).custom_objects == str(moved / "layers.py")


def test_changed_missing_and_escaping_files_are_altered(tmp_path):
    folder = tmp_path / "bundle"
    written = write_bundle(folder)
    (folder / "export.log").write_text("any")
    assert altered_files(folder, written) == []
    (folder / "model.pb").write_bytes(b"Graph")
    (folder / "input_list.txt").unlink()
    (folder / "samples/0000_image.raw").rename(tmp_path / "outside")
    (folder / "samples/0000_image.raw").symlink_to(tmp_path / "outside")
    assert altered_files(folder, written) == ["input_list.txt", "model.pb", "samples/0000_image.raw"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.pop("parity"), "'parity' is a required"),
        (lambda document: document.update(schema_version=2), "later release"),
        (lambda document: document["files"].update({"../x": "0" * 64}), r"\$.files"),
        (lambda document: document["files"].update({"/x": "0" * 64}), r"\$.files"),
        (lambda document: document["config"].update(resize="fold"), "resize"),
        (lambda document: document["files"].update({"x": "0"}), r"\$.files.x"),
        (lambda document: document["inputs"][0].update(shape=[-1]), r"\$.inputs.0.shape"),
        (lambda document: document.update(outputs=[]), r"\$.outputs"),
        (lambda document: document["inputs"][0].update(shape=["3"]), r"\$.inputs.0.shape.0"),
        (lambda document: document["samples"].update(count=True), r"\$.samples.count"),
        (lambda document: document["samples"].update(random="no"), r"\$.samples.random"),
        (lambda document: document["parity"][0].update(seconds="3"), r"\$.parity.0.seconds"),
        (lambda document: document["parity"][0].update(seconds=True), r"\$.parity.0.seconds"),
        (lambda document: document["parity"][0].update(samples="inf"), r"\$.parity.0.samples"),
        (lambda document: document.update(quantization={"precision": "w8a8"}), r"\$.quantization"),
    ],
)
def test_a_wrong_manifest_is_refused(tmp_path, change, message):
    write_bundle(tmp_path)
    edit_manifest(tmp_path, change)
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path)


@pytest.mark.parametrize("seconds", [3, "nan", "inf", "-inf"])
def test_a_float_may_be_whole_or_not_finite_and_an_option_may_be_text(tmp_path, seconds):
    write_bundle(tmp_path)
    edit_manifest(
        tmp_path, lambda document: (document["parity"][0].update(seconds=seconds), document["config"].update(seed="3"))
    )
    read = read_manifest(tmp_path)
    assert (str(read.parity[0].seconds), read.config.seed) == (str(float(seconds)), 3)


def test_a_whole_number_may_have_a_decimal_point(tmp_path):
    written = write_bundle(tmp_path)
    edit_manifest(tmp_path, lambda document: document["samples"].update(count=float(written.samples.count)))
    assert read_manifest(tmp_path) == written


def test_keys_of_a_later_release_are_passed_over(tmp_path):
    written = write_bundle(tmp_path)
    edit_manifest(
        tmp_path, lambda document: [part.update(new=1) for part in (document, document["config"], *document["parity"])]
    )
    assert read_manifest(tmp_path) == written


def test_a_null_option_has_its_default_and_the_quantisers_record_stays_as_stored(tmp_path):
    written = write_bundle(tmp_path, failed_manifest(depth=2))
    edit_manifest(
        tmp_path, lambda document: (document["config"].update(seed=None), document["quantization"].update(new=1))
    )
    assert read_manifest(tmp_path) == replace(written, quantization=written.quantization | {"new": 1})


def test_damage_gives_a_manifest_or_an_input_error(tmp_path):
    write_bundle(tmp_path, failed_manifest(depth=2))
    whole, generator, refused = (tmp_path / "manifest.json").read_bytes(), random.Random(0), 0

    def replace_a_value(document):
        while isinstance(child := document[key := pick(document)], dict | list) and child and generator.random() < 0.8:
            document = child
        document[key] = generator.choice([None, -1, 1.5, 10**400, "x", [], [[]], {}, True])

    def pick(holder):
        return generator.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))

    for attempt in range(150):
        (tmp_path / "manifest.json").write_bytes(whole if attempt % 10 else whole[: generator.randrange(len(whole))])
        if attempt % 10:
            edit_manifest(tmp_path, replace_a_value)
        try:
            read_manifest(tmp_path)
        except InputError:
            refused += 1
    assert 50 < refused < 150


@pytest.mark.parametrize(("name", "message"), [(".", "not a bundle"), ("absent", "does not exist")])
def test_a_folder_without_a_manifest(tmp_path, name, message):
    assert not is_bundle(tmp_path / name)
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path / name)


def test_info_has_two_lines_for_each_endpoint(tmp_path):
    outputs = [Endpoint("add", "add:0", (10,), "float32"), Endpoint("a\nb", "a", (None, 4), "int32")]
    write_info(tmp_path, [Endpoint("input0", "input0:0", (1, 6, 6, 3), "float32")], outputs)
    assert (tmp_path / "model.pb.info").read_text().splitlines() == [
        "[input tensor]: input0:0",
        "[input shape]: (1, 6, 6, 3)",
        "[output tensor]: add:0",
        "[output shape]: (10,)",
        "[output tensor]: a\\nb:0",
        "[output shape]: (None, 4)",
    ]
