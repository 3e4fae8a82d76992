import json
import os
import signal

import pytest

from export_sdk.api import doctor as diagnostics
from export_sdk.cli.main import main
from export_sdk.inspection import self_test
from export_sdk.qualcomm.native.client import Worker
from export_sdk.qualcomm.native.hexagon import HexagonRunner
from tests.runners.emulator import needs_emulator


@needs_emulator
def test_it_runs_each_engine_and_finds_tools(tmp_path, monkeypatch, capsys):
    (tmp_path / "adb").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["doctor", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [result[part]["status"] for part in ("tensorflow", "dlc_writer", "emulator")] == ["ok"] * 3
    tools = {tool["name"]: tool for tool in result["tools"]}
    assert tools["adb"]["path"] == str(tmp_path / "adb")
    assert tools["qairt-converter"]["status"] == "missing"


@needs_emulator
def test_an_emulator_that_answers_wrongly_is_broken(monkeypatch):
    monkeypatch.setattr(HexagonRunner, "run", lambda runner, feed, fetch: {"y": feed["x"]})
    emulator = diagnostics._qualcomm("emulator", self_test.try_emulator)
    assert (emulator.status, "wrongly" in emulator.detail) == ("broken", True)


@needs_emulator
@pytest.mark.parametrize(("number", "advice"), [(signal.SIGKILL, "more free memory"), (signal.SIGSEGV, "reinstall")])
def test_a_kill_is_no_reason_to_reinstall(monkeypatch, number, advice):
    ask = Worker.ask
    monkeypatch.setattr(Worker, "ask", lambda one, *job, **more: os.kill(one.pid, number) or ask(one, *job, **more))
    assert advice in diagnostics._qualcomm("emulator", self_test.try_emulator).fix


def test_a_host_without_the_wheel_is_told_the_fix(monkeypatch, capsys):
    monkeypatch.setattr(diagnostics, "unavailable_reason", lambda: "this host is Darwin on arm64")
    assert main(["doctor"]) == 0
    said = capsys.readouterr().out
    assert "Darwin on arm64" in said
    assert "DLC writer, Hexagon emulator" in said
    assert "use convert.sh" in said
