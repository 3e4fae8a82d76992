from xml.etree import ElementTree

import pytest

from export_sdk.errors import InputError
from export_sdk.records import Check
from export_sdk.report.junit import check_destination, write_junit
from tests.bundle.made_up import HOSTILE, failed_manifest


def test_each_verdict_is_a_case(tmp_path):
    path = tmp_path / "new" / "junit.xml"
    check_destination(path)
    write_junit(path, failed_manifest(HOSTILE, 5).parity, [Check("deterministic", "failed", "two runs differ")])
    suite = ElementTree.parse(path).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["4", "2", "1"]
    cases = {case.get("name"): case[0] for case in suite}
    assert [child.tag for child in cases.values()] == ["system-out", "skipped", "failure", "failure"]
    assert cases["deterministic"].get("message") == "two runs differ"
    assert "First layer that diverges: ../<script>" in cases["hexagon"].text


@pytest.mark.parametrize("name", [".", "model.pb", "model.pb/junit.xml"])
def test_a_destination_that_is_not_free_is_refused(tmp_path, name):
    (tmp_path / "model.pb").write_bytes(b"\x0a graph")
    with pytest.raises(InputError, match="--junit"):
        check_destination(tmp_path / name)
    with pytest.raises(InputError, match="--junit"):
        write_junit(tmp_path / name, [])
    assert (tmp_path / "model.pb").read_bytes() == b"\x0a graph"
