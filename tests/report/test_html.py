import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from export_sdk.bundle.samples import read_samples
from export_sdk.cli.summary import failure_line
from export_sdk.records import Cost, LayerParity, MemoryTraffic, OutputParity
from export_sdk.report.html import write_report
from export_sdk.report.junit import write_junit
from export_sdk.report.plots import layer_plot, value_plot
from export_sdk.report.thumbnails import as_pixels
from tests.bundle.made_up import HOSTILE, failed_manifest, hop, manifest, write_bundle
from tests.report.browser import measured, needs_chromium


def report(folder, record=None, device_hop=None):
    write_report(folder, write_bundle(folder, record), folder / "report.html", device_hop)
    return (folder / "report.html").read_text("utf-8")


def test_a_skipped_hop_is_never_shown_as_passed(tmp_path):
    page = report(tmp_path)
    assert "NOT DEPLOYABLE: There is no verified DLC." in page and "PASSED" not in page
    assert "frozen, onnx passed; hexagon skipped." in page
    assert "Not run: there is no emulator here" in page and "Only random data" in page


def test_a_failed_device_fails_the_report(tmp_path):
    assert "FAILED: device failed; frozen, onnx passed" in report(tmp_path, device_hop=hop("device", 0.5))


@pytest.mark.parametrize("earlier", ["short", "long " * 300])
def test_a_layer_that_is_only_the_most_sensitive_is_not_said_to_diverge(tmp_path, earlier):
    reason = f"{earlier}; the most sensitive layer is 'conv': its rounding alone leaves 31.0 dB"
    failed = replace(hop("device", 0.5), reason=reason, first_divergence="conv")
    write_junit(tmp_path / "junit.xml", [failed], [])
    for text in report(tmp_path, device_hop=failed), (tmp_path / "junit.xml").read_text(), failure_line([failed]):
        assert "most sensitive layer" in text.lower() and "that diverges" not in text


def test_every_part_is_shown_and_nothing_is_fetched(tmp_path):
    page = report(tmp_path, failed_manifest())
    for words in ("Cut it.", "alters meaning", "color bgr", "keep:0", "90% w8a8", "50 at w8a16", "--out_node"):
        assert words in page
    assert "only block_300/conv meets the loss" in page and "--output block_300/conv" in page
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "url(" not in page and str(tmp_path) not in page


def test_the_cost_is_shown_with_its_ops_as_text(tmp_path):
    page = report(tmp_path, manifest(cost=Cost(2500, 10**9, 3, {HOSTILE: 3}, MemoryTraffic(9000, 8000, 7000, 6000))))
    for words in ("2.5 thousand multiply-accumulates, 1 GB of weights, 3 ops", "reads 9 kB", "7 kB are spilled"):
        assert words in page
    assert "&lt;script&gt;" in page and "<script" not in page


def test_a_passed_quantisation_plots_its_simulated_error(tmp_path):
    layers = [{"name": name, "precision": "w8a8", "sqnr_db": sqnr} for name, sqnr in (("a", 40), ("b", None))]
    record = failed_manifest().quantization
    record["layers"] = [record["layers"][0] | layer for layer in layers]
    assert "<title>a: 0.01</title>" in report(tmp_path, manifest(quantization=record))


def test_a_thumbnail_is_the_picture_before_preprocessing(tmp_path):
    record = failed_manifest(depth=2)
    encoded = re.search(r"base64,([^\"]*)", report(tmp_path, record))[1]
    fed = read_samples(tmp_path, record)[0][0]["image"][0]
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(encoded))), np.rint((fed + [1, 2, 3]) * 2)[..., ::-1])  # noqa: RUF005


def test_missing_samples_cost_only_the_thumbnails(tmp_path):
    write_report(tmp_path, manifest(), tmp_path / "report.html")
    assert "<img" not in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("shape", "picture"),
    [((1, 3, 5, 6), (5, 6, 3)), ((2, 5, 6, 1), (5, 6)), ((1, 4, 5, 6, 2), (5, 6)), ((1, 7), (1, 7)), ((), None)],
)
def test_any_input_has_a_picture_or_none(shape, picture):
    pixels = as_pixels(np.full(shape, np.nan, np.float32), None)
    assert (None if pixels is None else pixels.shape) == picture


def test_plots_place_zero_nan_and_the_divergence():
    layers = (LayerParity("a", "", False, 0.0), LayerParity("b", "", False, 1e-3), LayerParity("c", "", True))
    plot = layer_plot(layers, "c")
    assert [point.y for point in plot.first] == [96, 50, 4] and plot.marked.x == plot.first[2].x
    assert value_plot(OutputParity("y", False, problem="missing")) is None
    assert value_plot(OutputParity("y", True, reference_values=(0.0,), target_values=(0.0,))).second[0].y == 50


# The report allows no script, so a page around it takes the measurements, in frames of two widths.
MEASURING_PAGE = """<meta charset="utf-8"><iframe src="report.html" width="340"></iframe>
<iframe src="report.html" width="1200"></iframe><script>
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, root = page.documentElement, box = css => page.querySelector(css).getBoundingClientRect();
  const plot = box(".layers svg");
  return {overflow: root.scrollWidth - root.clientWidth, height: root.scrollHeight, scripts: page.scripts.length,
          divergence: (box(".divergence").x - plot.x) / plot.width, pictures: [...page.images].map(i => i.naturalWidth),
          verdictTop: box("#verdict").y, text: page.body.innerText};
}));</script>"""  # noqa: E501


@needs_chromium
def test_500_layers_and_hostile_names_in_a_browser(tmp_path):
    report(tmp_path, failed_manifest(HOSTILE + "x" * 200))
    narrow, wide = measured(tmp_path, MEASURING_PAGE)
    for view in (narrow, wide):
        assert (view["overflow"], view["scripts"], view["pictures"]) == (0, 0, [8, 8])
        assert view["height"] < 8000 and view["verdictTop"] < 200
        assert view["divergence"] == pytest.approx(0.6, abs=0.02)
        assert "<script>document.title='run'</script>\"$(x)\\x1b[2J\\n卷积" in view["text"]
        assert "Decisions" in view["text"] and "only ../<script>" in view["text"]
