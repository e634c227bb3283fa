import json
import os
import subprocess
from pathlib import Path

import pytest

from mcp_sub_server.trace import records
from tests.support.server import COMMAND


def matrix(*arguments, cwd=None):
    # With nothing on PATH, no real agent can be started.
    env = {**os.environ, "PATH": os.devnull}
    command = [*COMMAND, "matrix", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd)


def test_seven_are_missing_and_the_control_passes(tmp_path):
    done = matrix("--json", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert (results["format"], results["version"]) == ("mcp-sub-server-matrix", 1)
    *agents, control = results["results"]
    assert [(row["status"], row["level"]) for row in agents] == [("not installed", None)] * 7
    assert "npm install -g @openai/codex" in agents[0]["note"]
    assert (control["level"], control["resource_only"], control["findings"]) == (7, True, [])
    assert records.load(Path(control["traces"]["probe"]).read_text("utf-8"))
    assert json.loads((tmp_path / "matrix.json").read_bytes()) == results
    assert "| Crush | - | - | not installed |" in (tmp_path / "matrix.md").read_text("utf-8")


def test_show_prints_the_connection_and_nothing_of_the_stand_in():
    shown = matrix("--show", "codex", "--url", "http://localhost:1/mcp").stdout
    assert '~/.codex/config.toml:\n[mcp_servers.review]\nurl = "http://localhost:1/mcp"' in shown
    assert "stand" not in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cursor"], "no client 'cursor': name one of codex"),
        (["absent.toml"], "absent.toml: No such file"),
        (["codex", "Codex.toml"], "two clients are called codex"),
    ],
)
def test_wrong_use_gets_one_line(arguments, cause, tmp_path):
    (tmp_path / "Codex.toml").write_text('format = 1\nmodel = false\ncommand = ["a", "{url}"]')
    done = matrix(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
