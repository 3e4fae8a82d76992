import json
import runpy

import jsonschema
import pytest

from tests.bundle.made_up import failed_manifest, write_bundle
from tests.options.published import schema
from tests.shared import ROOT


def stored(name):
    return json.loads((ROOT / "tests/bundle" / name / "manifest.json").read_bytes())


def test_the_published_schemas_are_those_of_the_types():
    for name, generated in runpy.run_path(ROOT / "scripts/write_schemas.py")["schemas"]().items():
        assert schema(name) == generated, "Run scripts/write_schemas.py."


def test_real_manifests_fit(tmp_path):
    write_bundle(tmp_path, failed_manifest(depth=2))
    written = json.loads((tmp_path / "manifest.json").read_bytes())
    written["parity"][0]["outputs"][0]["sqnr_db"] = "-inf"
    for document in (written, stored("version_1"), stored("version_1_quantised")):
        jsonschema.validate(document, schema("manifest"))
        jsonschema.validate(document["config"], schema("config"))


def test_the_quantisers_record_is_in_the_schema():
    document = stored("version_1_quantised")
    document["quantization"]["layers"][0]["precision"] = "w3"
    assert not jsonschema.Draft202012Validator(schema("manifest")).is_valid(document)


@pytest.mark.parametrize(
    ("config", "fits"),
    [
        ({"min-sqnr": 20, "no-dlc": True, "input": {"x": [1, 2]}, "sdk": 2.5, "scale": "1/255", "mean": 1}, True),
        ({"sample-count": 0}, False),
        ({"max_accuracy_drop": 101}, False),
        ({"std": [1, 0]}, False),
        ({"precison": "auto"}, False),
    ],
)
def test_an_editor_knows_the_spellings_and_the_bounds(config, fits):
    assert jsonschema.Draft202012Validator(schema("config")).is_valid(config) == fits
