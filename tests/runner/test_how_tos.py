"""The commands of the how-tos on fuzzing work as they are written, and the reference is whole."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mcp_sub_server.cli import fuzz
from mcp_sub_server.followers import reference_caller
from mcp_sub_server.runner.reports.results import to_json
from tests.runner.reports.made_up import report, result
from tests.support.outside import ROOT, program
from tests.support.server import environment, server_process
from tests.support.wire import NEWEST_LEGACY, connect

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the commands are for a POSIX shell")


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def block(name, containing):
    blocks = re.findall(r"```\w+\n(.*?)```", page(f"how-to/{name}"), re.DOTALL)
    [found] = [it for it in blocks if containing in it]
    return found


@pytest.fixture
def shell(tmp_path):
    """Runs a how-to's command beside its caller, on one case in place of the smoke cases."""
    (tmp_path / "caller.py").write_text(block("fuzz-my-client", "from mcp import"))

    def run(script, **variables):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        script = script.replace("--smoke", "--cases sse/crlf")
        options = {"cwd": tmp_path, "env": environment(PATH=path, **variables), "text": True}
        done = subprocess.run([program("bash"), "-ec", script], capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("name", "containing"),
    [
        ("fuzz-my-client", "report.html"),
        ("fuzz-my-client", "followers.reference"),
        ("fuzz-my-client", "curl"),
        ("write-an-adapter", "--adapter"),
    ],
)
def test_a_command_reaches_a_verdict(shell, name, containing):
    in_one_era = block(name, containing).replace("--smoke", "--smoke --revision 2026-07-28")
    assert re.search(r"^pass +coped +sse/crlf", shell(in_one_era), re.MULTILINE)


def test_the_command_for_a_client_that_is_driven_by_hand():
    _, *arguments = block("fuzz-my-client", "serve --").split()
    with server_process(*arguments[1:]) as server:
        client = connect(server.control.default, NEWEST_LEGACY)
        assert [it["name"] for it in client.result("tools/list")["tools"]] == ["get_review_status"]
        assert server.control.request("GET", "/api/runs/default/verdict")["case"] == arguments[-1]


def test_the_baseline_and_the_workflows_step(shell, tmp_path):
    shutil.copy(reference_caller.__file__, tmp_path / "caller.py")  # which starts faster
    shell(block("fuzz-in-ci", "> fuzz-baseline.json"))
    step = re.search(r"run: \|\n(.*?caller\.py)", block("fuzz-in-ci", "jobs:"), re.DOTALL)[1]
    shell(textwrap.dedent(step), GITHUB_STEP_SUMMARY="summary.md")
    assert "No problem in 2 conclusive cases." in (tmp_path / "summary.md").read_text("utf-8")
    assert (
        ElementTree.parse(tmp_path / "fuzz/junit.xml").find(".//testcase[@name='sse/crlf']")[0].tag
        == "system-out"
    )
    assert "sse/crlf" in (tmp_path / "fuzz/report.html").read_text("utf-8")


def test_the_reference_names_each_option_and_each_member_of_the_json():
    quoted = set(re.findall(r"`([\w-]+)", page("reference/fuzz")))
    flags = {flag for it in fuzz.command.params for flag in it.opts if flag.startswith("-")}
    document = json.loads(to_json(report(result("fail"))))
    assert {*flags, *document, *document["results"][0]} - quoted == set()
