import errno
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import fields
from pathlib import Path

import click
import numpy as np
import pytest

from export_sdk.cli import export, output
from export_sdk.cli.main import cli, main
from export_sdk.cli.options import json_option
from export_sdk.errors import BlockedError, InputError, InternalError
from export_sdk.options.config import ExportConfig
from tests.shared import ROOT


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Runs a function as the body of a command; gives the exit status, stdout and stderr."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def run(body, *arguments):
        monkeypatch.setattr(export, "command", click.command()(json_option(lambda as_json: body())))
        return main(["export", *arguments]), *capfd.readouterr()

    return run


def raising(error):
    def body():
        output.progress("working")
        raise error

    return body


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (InputError("No such file.", "Name another."), 2, "No such file. Name another."),
        (BlockedError("No fp16."), 3, "No fp16."),
        (MemoryError(), 2, "out of memory"),
        (OSError(errno.ENOSPC, "No space left"), 2, "disk is full"),
        (KeyboardInterrupt(), 130, "SIGINT"),
    ],
)
def test_an_error_is_the_last_line_and_one_json_document(run, error, status, words):
    code, out, err = run(raising(error), "--json")
    assert code == json.loads(out)["exit_code"] == status
    assert words in json.loads(out)["error"]["message"]
    assert err.splitlines() == ["working", f"Error: {json.loads(out)['error']['message']}"]
    assert run(raising(error))[:2] == (status, "")


@pytest.mark.parametrize("bug", [KeyError("lost"), InternalError("lost")])
def test_our_own_bug_keeps_a_log(run, tmp_path, bug):
    def body():
        os.write(2, b"native chatter\n")
        raise bug

    code, _, err = run(body)
    (kept,) = tmp_path.iterdir()
    assert code == 70 and err.count("\n") == 1 and err.endswith(f" {kept}\n")
    assert "native chatter" in kept.read_text("utf-8") and "Traceback" in kept.read_text("utf-8")


def test_only_the_result_reaches_stdout_and_no_temporary_file_stays(run, tmp_path):
    def body():
        print("a builder talks")
        os.write(1, b"native chatter")
        tempfile.mkdtemp()
        output.echo_json({"values": np.array([1, np.nan]), "path": Path("a")})
        return 1

    code, out, err = run(body, "--json")
    assert (code, json.loads(out), err) == (1, {"values": [1, "nan"], "path": "a"}, "a builder talks\n")
    assert list(tmp_path.iterdir()) == []


def test_a_signal_is_reported_as_such_whatever_error_it_causes(run):
    def body():
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None

    assert run(body) == (143, "", "Error: Interrupted by SIGTERM.\n")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "No command"),
        (["exprot"], "Did you mean 'export'"),
        (["export", "--inptu", "x"], "--input"),
        (["export", "--seed"], "requires an argument"),
        (["export", "a", "b"], "extra argument"),
    ],
)
def test_usage_errors(capfd, arguments, words):
    assert main(arguments) == 2
    out, err = capfd.readouterr()
    assert out == "" and words in err.splitlines()[-1]


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_every_command_has_help_json_and_its_options_in_the_manual(capfd, name):
    assert main([name, "--help"]) == 0
    assert "--json" in capfd.readouterr().out
    index = (ROOT / "docs/commands.md").read_text("utf-8")
    own_pages = [
        (ROOT / "docs" / page).read_text("utf-8") for page in re.findall(rf"\[`{name} .*?\]\((\w+\.md)", index)
    ]
    documented = set(re.findall(r"--[a-z-]+", " ".join([index, *own_pages])))
    flags = {flag for option in cli.get_command(None, name).params for flag in option.opts if flag.startswith("--")}
    assert flags - documented == set()


def test_export_has_a_flag_for_every_option():
    names = {parameter.name for parameter in export.command.params}
    assert names - {"config", "as_json"} == {field.name for field in fields(ExportConfig)}


def test_names_cannot_act_on_the_terminal():
    assert output.table([["a\x1b[2J\nb", None, "007"]]) == "a\\x1b[2J\\nb    007"


def test_paths_keep_their_letters_in_an_ascii_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "export_sdk", "verify", "模型", "--json"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True)
    assert done.returncode == 2 and "模型" in json.loads(done.stdout)["error"]["cause"]


def test_an_ascii_terminal_gets_escapes():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    script = "from export_sdk.cli.output import echo; echo('卷积')"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True)
    assert (done.stdout, done.stderr) == (b"\\u5377\\u79ef\n", b"")


@pytest.mark.parametrize(("arguments", "status", "lines"), [(["--help"], 0, 0), (["exprot", "--json"], 2, 1)])
def test_a_closed_pipe_is_quiet_and_keeps_the_exit_status(arguments, status, lines):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "export_sdk", *arguments]
    done = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, lines)
