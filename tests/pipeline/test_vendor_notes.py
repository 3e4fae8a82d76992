"""What a whole export says about the vendor's route, and where."""

import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.graph import protos
from tests.building import checkpoint, weight
from tests.runners.emulator import needs_emulator


def exported(tmp_path, build, **options):
    model = checkpoint(tmp_path / "model", lambda x: build(x @ weight("w", 4, 6)))
    result = export_sdk.export(model, out_dir=tmp_path / "out", sample_count=2, **{"outputs": "y"} | options)
    return result, " ".join(one.message for one in result.manifest.findings), (result.bundle / "convert.sh").read_text()


@needs_emulator
def test_doubts_about_the_converter_are_findings_only_without_a_dlc(tmp_path):
    for dlc in (True, False):
        _, findings, script = exported(tmp_path, lambda x: tf.slice(x, [0, 1], [-1, 3]), dlc=dlc)
        assert "Slice is not documented" in script and ("not documented" in findings) != dlc


@needs_emulator
def test_two_pieces_of_a_split_on_a_described_chip(tmp_path):
    def halves(x):
        first, second = tf.split(x, 2, 1)
        return tf.identity(first, "a") + tf.identity(second, "b")

    result, findings, _ = exported(tmp_path, halves, outputs=["a", "b"], soc="sxr2330p:v79:75")
    graph, shipped = protos.read(result.bundle / "model.pb"), result.manifest.deploy
    assert result.deployable and {graph[name].op for name in "ab"} == {"StridedSlice"}
    assert (shipped.soc, shipped.hexagon, shipped.soc_model) == ("SXR2330P", 79, 75) and "as described" in findings
    assert export_sdk.verify(result.bundle).status == "passed"
    assert "deploy/model.onnx" in export_sdk.run(result.bundle / "model.dlc").notes[0]


def test_an_identity_that_stays_is_named_for_an_old_converter(tmp_path):
    for sdk in ("1.59", "2.18"):
        _, _, script = exported(tmp_path, lambda x: tf.nn.top_k(x, 2)[1], sdk=sdk, dlc=False, split=False)
        assert ("may drop" in script) == (sdk == "1.59")
