import pytest

from export_sdk.errors import InputError
from export_sdk.options.config import ExportConfig
from export_sdk.qualcomm.chips import find_chip
from export_sdk.qualcomm.commands import output_heading, vendor_chain
from export_sdk.qualcomm.releases import parse_release
from export_sdk.qualcomm.target import resolve_target
from tests.feeds.helpers import tensor

INPUT, OUTPUT = tensor("input0", (1, 6, 6, 3)), tensor("add", (1, 10))
OLD = "--graph model.pb --input_dim input0 1,6,6,3 --out_node add --dlc vendor/model.dlc"
NEW = "--input_network model.pb --input_dim input0 1,6,6,3 --out_node add --output_path vendor/model.dlc"


def commands(inputs=(INPUT,), outputs=(OUTPUT,), overrides=None, **options):
    chain = vendor_chain(resolve_target(ExportConfig(**options)), inputs, outputs, "list.txt", overrides)
    return {step.name: " ".join(step.argv) for step in chain.steps} | {"warnings": " ".join(chain.warnings)}


@pytest.mark.parametrize(
    ("releases", "flags"),
    [
        (["1.2", "1.15"], OLD.replace("1,6,6,3", "6,6,3")),
        (["1.16", "1.25", "1.31"], OLD + " --allow_unconsumed_nodes"),
        (["1.32", "1.42", "1.45"], NEW + " --allow_unconsumed_nodes"),
        (["1.46", "2.5", "2.24", "2.35", "2.51"], NEW),
        (["2.25", "2.34"], NEW + " --float_bitwidth 16"),
    ],
)
def test_each_release_family_has_its_spelling(releases, flags):
    assert {commands(sdk=sdk)["convert"] for sdk in releases} == {f"snpe-tensorflow-to-dlc {flags}"}


@pytest.mark.parametrize("typed", ["2.25", " v2.25.0.240728", "QAIRT 2.25", "snpe-2.25.1", "２．２５", "2,25"])
def test_a_release_as_people_type_it(typed):
    assert parse_release(typed) == (2, 25)


@pytest.mark.parametrize(
    "options",
    [
        *({"sdk": sdk} for sdk in ("", "2", "latest", "22.5", "2.25; ls")),
        {"sdk": "2.20", "converter": "qairt"},
        {"sdk": "1.68", "converter": "qnn"},
        {"sdk": "1.42", "precision": "w8a16"},
        *({"soc": soc} for soc in ("SM1", "X1:v73", "X1:v73:0", "../x:v73:85", "$(x):v73:85", "X1:v73:57")),
    ],
)
def test_a_target_that_does_not_exist_is_refused(options):
    with pytest.raises(InputError):
        resolve_target(ExportConfig(**options))


@pytest.mark.parametrize(
    ("typed", "spec", "fp16"),
    [
        ("sm7350 : V68 : 32", "SM7350:v68:32", None),
        ("X1:v79:85:no-fp16", "X1:v79:85:no-fp16", False),
        ("QCM8550:v73:66", "QCM8550:v73:66:fp16", True),
        ("qcm6490", "QCS6490", False),
    ],
)
def test_a_chip_is_found_again_by_its_spec(typed, spec, fp16):
    chip = find_chip(typed)
    assert (chip.spec, chip.fp16) == (spec, fp16) and find_chip(spec) == chip


def test_the_advice_for_an_unlisted_chip_describes_it():
    with pytest.raises(InputError, match="such as") as refusal:
        find_chip("SM7350")
    assert find_chip(refusal.value.fix.split()[-1].rstrip(".")).soc_model == 32


def test_a_release_that_may_have_the_backend_flag_says_so():
    assert "--target_backend GPU" in commands(converter="qairt", sdk="2.30", runtime="gpu")["warnings"]
    assert not commands(converter="qairt", sdk="2.30")["warnings"]


def test_the_first_releases_have_no_batches():
    with pytest.raises(InputError, match="no batches"):
        commands([tensor(shape=(2, 6, 6, 3))], sdk="1.15")


def test_an_integer_input_is_declared_where_the_release_can():
    ids = [tensor("ids", (1, 8), "int32")]
    assert "--input_dtype ids int32" in commands(ids)["convert"]
    assert "--input_dtype" not in commands(ids, sdk="1.42")["convert"]


def test_overrides_reach_the_converter_and_the_quantiser():
    chain = commands(overrides="o.json", precision="w8a16")
    assert "--quantization_overrides o.json" in chain["convert"]
    assert "--input_list list.txt --act_bitwidth 16" in chain["quantize"] and "--override_params" in chain["quantize"]
    assert "--input_dlc vendor/model_quantized.dlc" in chain["prepare"]
    assert "cannot read o.json" in commands(overrides="o.json", precision="w8a8", sdk="1.42")["warnings"]


def test_only_what_the_htp_can_run_is_prepared():
    assert commands(outputs=[OUTPUT, tensor("b")], soc="8 gen 2")["prepare"].endswith(
        "sm8550 --set_output_tensors add:0,b:0"
    )
    assert "prepare" not in commands(soc="865", precision="w8a8")
    without_fp16 = commands(soc="QCS6490")
    assert "prepare" not in without_fp16 and "no fp16" in without_fp16["warnings"]


def test_the_heading_names_layers_in_1x_and_tensors_in_2x():
    both = [OUTPUT, tensor("b")]
    old, new = (resolve_target(ExportConfig(sdk=sdk)) for sdk in ("1.42", "2.5"))
    assert [output_heading(old, both), output_heading(new, both)] == ["#add b", "%add:0 b:0"]
    assert output_heading(new, [OUTPUT]) == ""
