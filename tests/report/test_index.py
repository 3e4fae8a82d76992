from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from export_sdk.bundle.batch_entry import BatchEntry
from export_sdk.errors import InputError
from export_sdk.records import Cost
from export_sdk.report.index import check_index, write_index
from tests.bundle.made_up import HOSTILE, failed_manifest, manifest, write_bundle
from tests.report.browser import measured, needs_chromium

MEASURING_PAGE = """<meta charset="utf-8"><iframe src="index.html" width="340"></iframe>
<iframe src="index.html" width="1200"></iframe><script>
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, root = page.documentElement;
  return {overflow: root.scrollWidth - root.clientWidth, scripts: page.scripts.length, text: page.body.innerText,
          links: [...page.links].map(link => link.href),
          verdicts: [...page.querySelectorAll(".bundle .status")].map(one => one.innerText),
          colors: [...page.querySelectorAll(".bundle .status")].map(one => frame.contentWindow.getComputedStyle(one).color)};
}));</script>"""  # noqa: E501


def exported(folder, model, record):
    bundle = folder / model / "SM8650"
    bundle.mkdir(parents=True)
    return BatchEntry(model, "SM8650", bundle, "exported", 0, "", write_bundle(bundle, record))


@needs_chromium
def test_verdicts_links_and_hostile_names_in_a_browser(tmp_path):
    earlier = exported(tmp_path, "broken", manifest()).bundle
    entries = [
        exported(tmp_path, "卷积+1", manifest(cost=Cost(2500, 10**9))),
        exported(tmp_path, "inexact", failed_manifest(HOSTILE, 3)),
        BatchEntry("broken", "SM8650", earlier, "error", 2, HOSTILE + "x" * 300),
        BatchEntry("late", "SM8650", tmp_path / "late/SM8650"),
    ]
    write_index(tmp_path / "index.html", entries)
    for view in measured(tmp_path, MEASURING_PAGE):
        assert (view["overflow"], view["scripts"]) == (0, 0)
        assert view["verdicts"] == ["NOT DEPLOYABLE", "FAILED", "ERROR", "NOT RUN"]
        assert view["colors"][0] != view["colors"][1] == view["colors"][2]
        assert "FAILED: of 4 bundles, 1 not deployable, 1 not run, 1 failed, 1 error." in view["text"]
        assert "<script>document.title='run'</script>" in view["text"] and "from an earlier run" in view["text"]
        assert "2.5 thousand multiply-accumulates" in view["text"]
        files = [Path(unquote(urlparse(link).path)) for link in view["links"]]
        assert all(file.is_file() for file in files)
        assert {file.parent for file in files} == {entries[0].bundle, entries[1].bundle}


def test_only_an_index_of_ours_is_replaced(tmp_path):
    write_index(tmp_path / "index.html", [BatchEntry("", "SM8650", tmp_path / "SM8650")])
    check_index(tmp_path / "index.html")
    (tmp_path / "index.html").write_text("<html>My site</html>")
    with pytest.raises(InputError, match="not written by a batch"):
        check_index(tmp_path / "index.html")
