from pathlib import Path

from export_sdk.cli.summary import failure_line, summary
from export_sdk.records import Check, Cost, Decision, Finding, MemoryTraffic
from export_sdk.training.choices import GIVEN
from tests.bundle.made_up import HOSTILE, failed_manifest, manifest


def test_a_passed_bundle_says_what_was_not_proved():
    lines = summary(Path("my out"), manifest(files={"model.pb": "", "convert.sh": ""})).splitlines()
    assert lines[0] == "Bundle my out: model.pb, convert.sh"
    assert ["hexagon", "skipped", "there"] in [line.split()[:3] for line in lines]
    assert "  snpe-tensorflow-to-dlc --input_network model.pb" in lines
    assert any("'my out/convert.sh'" in line for line in lines) and any("Only random data" in line for line in lines)
    reason = "There is no verified DLC. There is no emulator here."
    assert lines[-1] == f"NOT DEPLOYABLE: {reason} So far: frozen, onnx passed; hexagon skipped."


def test_decisions_are_shown_as_text_but_for_the_users_own():
    made = [Decision("switch", f"{HOSTILE}{n}", "False", ("True",), "it steers dropout", "--const") for n in range(10)]
    given = Decision("weights", "the weights", "ema", ("raw",), GIVEN, "--weights")
    text = summary(Path("out"), manifest(decisions=(given, *made)))
    assert "卷积0: False (it steers dropout). Set it with --const." in text and "2 more decisions" in text
    assert "--weights" not in text and "\x1b" not in text
    assert "Decided" not in summary(Path("out"), manifest(decisions=(given,)))


def test_a_hostile_blocker_leaves_the_verdict_on_one_line():
    text = summary(Path("out"), manifest(findings=(Finding("blocker", None, HOSTILE * 50),)))
    assert text.splitlines()[-1].startswith("NOT DEPLOYABLE") and "\x1b" not in text


def test_a_failed_bundle_names_the_layer_as_text():
    record = failed_manifest(HOSTILE, 5)
    text = summary(Path("out"), record)
    for words in ("keep:0 = 1", "Alters meaning", "color bgr", "90% w8a8", "diverges is '../<script>", "Do not ship"):
        assert words in text
    assert "\x1b" not in text and "\n卷积" not in text and "convert.sh" not in text
    assert failure_line(record.parity).endswith(f"the first layer that diverges is {HOSTILE!r}")


def test_a_failed_check_is_in_the_verdict():
    record = manifest(status="failed", checks=(Check("deterministic", "failed", "two runs differ"),))
    assert summary(Path("out"), record).splitlines()[-1].startswith("FAILED: deterministic failed;")


def test_many_findings_stay_short_with_blockers_first():
    findings = (*(Finding("info", None, f"Remark {n}.") for n in range(100)), Finding("blocker", "fft", "No FFT."))
    text = summary(Path("out"), manifest(findings=findings))
    assert "blocker: fft: No FFT." in text and "93 more findings" in text and len(text.splitlines()) < 30
    assert text.endswith("1 blocker for SM8650.")


def test_the_cost_is_one_line_of_what_is_known():
    compiled = Cost(13_314_048, 999_600, 54, {"Conv2d": 54}, MemoryTraffic(903_168, 16_384, 0, 0))
    wanted = (
        "Cost: 13.3 million multiply-accumulates, 1 MB of weights, 54 ops in the DLC, 920 kB of memory traffic a run"
    )
    assert wanted in summary(Path("out"), manifest(cost=compiled)).splitlines()
    lines = summary(Path("out"), manifest(cost=Cost(0, 12))).splitlines()
    assert "Cost: 0 multiply-accumulates, 12 B of weights" in lines
    assert "Cost" not in summary(Path("out"), manifest())
