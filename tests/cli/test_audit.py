"""`audit` as a command, on our own server and as its how-to shows it."""

import json
import re
import shlex
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from mcp_sub_server.cli.audit import command
from mcp_sub_server.trace import records
from tests.support.counters import counter_origin
from tests.support.outside import ROOT
from tests.support.server import COMMAND, environment

HOW_TO = (ROOT / "docs" / "how-to" / "audit.md").read_text("utf-8")
TASK = "board://sprint/tasks/design"
COMMENT = json.dumps({"board": "sprint", "task": "design", "comment": "seen"})
QUICK = ("--settle", "0.1", "--timeout", "30")


def audit(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), standalone_mode=False)
    assert result.exception is None
    return result.return_value, result.stdout


def test_our_own_server_passes_in_both_eras(new_server, tmp_path):
    url = new_server(scenario="board", token="s3cret").default.url
    trace, junit = tmp_path / "trace.jsonl", tmp_path / "junit.xml"
    code, output = audit(
        *(url, "--uri", TASK, "--tool", "comment_on_task", "--arguments", COMMENT, *QUICK),
        *("--token", "s3cret", "--header", "X-Tenant: s3cret"),
        *("--json", "--trace", trace, "--junit", junit),
    )
    report = json.loads(output)
    assert (code, report["summary"]) == (0, "passed in 2026-07-28 and 2025-11-25")
    runs = records.load(trace.read_text("utf-8"))
    for era in report["eras"]:
        cited = {step["step"]: step["outcomes"][0]["records"] for step in era["steps"]}
        data = {record.n: record.data for record in runs[era["era"]]}
        assert b'"subscribe":true' in data[cited["capability"][0]]
        assert b"notifications/resources/updated" in data[cited["update"][0]]
        assert [b"- seen" in data[n] for n in cited["read"]] == [True, True]
    assert "X-Tenant" in trace.read_text("utf-8")
    assert "s3cret" not in trace.read_text("utf-8")
    root = ElementTree.parse(junit).getroot()
    assert (root.get("failures"), root.get("errors")) == ("0", "0")
    assert sum(int(suite.get("skipped")) for suite in root.iter("testsuite")) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="the command is for a POSIX shell")
def test_a_change_from_the_shell_to_our_own_server_over_stdio(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("first\n")
    server = [*COMMAND, "--stdio", "--scenario", "files", "--root", tmp_path]
    change = f"echo more >> {shlex.quote(str(notes))}"
    options = ("--uri", "file:///notes.txt", "--shell", change, "--revision", "2025-06-18")
    code, output = audit(*options, *QUICK, "--", *server)
    assert (code, output.splitlines()[-1]) == (0, "passed in 2025-06-18")


def test_a_shell_command_that_fails(board, tmp_path):
    junit = tmp_path / "junit.xml"
    options = ("--uri", TASK, "--shell", "echo oops&& exit 3", "--revision", "2026-07-28")
    code, output = audit(board.url, *options, *QUICK, "--junit", junit)
    assert code == 2
    assert output.endswith("the shell command exited with 3: 'oops'\n")
    assert ElementTree.parse(junit).find(".//testcase[@name='update']/error") is not None


def test_a_change_by_hand(review):
    options = ["--uri", "test://notes", "--revision", "2025-11-25", *QUICK]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    review.set_resource("test://notes", "first")
    with subprocess.Popen([*COMMAND, "audit", review.url, *options], **pipes, bufsize=0) as process:
        for text in ("second", "third", "fourth", "fifth"):
            assert b"Change test://notes now, then press Enter" in process.stderr.readline()
            review.set_resource("test://notes", text)
            process.stdin.write(b"\n")
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, b"")
    assert b'a read on the last update gave "fourth"' in output


def test_a_server_that_cannot_be_reached(new_server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"
        locked = new_server(token="s3cret").default.url
        for server, cause in [
            (down, "cannot connect"),
            (locked, "token"),
            ("nope", "cannot start"),
        ]:
            code, output = audit(server, "--uri", TASK, "--tool", "any")
            assert code == 2
            assert re.match(f"could not test: .*{cause}", output.splitlines()[-1])


def test_the_how_to_s_example_prints_what_it_shows():
    typed, shown = re.search(
        r"```console\n\$ mcp-sub-server (.*?)\n(.*?)```", HOW_TO, re.S
    ).groups()
    server = [sys.executable, ROOT / "tests" / "audit" / "counter.py", "notifies-early"]
    options = typed.removesuffix("-- python server.py").split()
    arguments = [*COMMAND, *options, "--settle", "0.1", "--timeout", "3", "--", *server]
    done = subprocess.run(arguments, env=environment(), capture_output=True, text=True)
    # A record's number depends on how the server's output was cut into reads.
    numbers = re.compile(r"; records? [\d, ]+")
    assert (done.returncode, numbers.sub("", done.stdout)) == (1, numbers.sub("", shown))


def test_the_how_to_s_command_for_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    typed = re.search(r"^mcp-sub-server audit (https.*)", HOW_TO, re.M)[1]
    with counter_origin("typescript") as origin:
        code, _ = audit(*typed.replace("https://their.example", origin).split(), *QUICK)
    assert code == 0
    assert list(records.load((tmp_path / "audit.jsonl").read_text("utf-8"))) == ["modern", "legacy"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--uri notes", "not a URI"),
        ("--tool a --shell b", "not both"),
        ("--arguments {}", "needs --tool"),
        ("--tool a --arguments {", "--arguments: "),
        ("--tool a --arguments []", "must be a JSON object"),
        ("--header s3cret", "a header must be"),
        ("--timeout nan", "not a number"),
        ("--junit /dev/null/junit", "cannot write"),
        ("--trace /dev/null/trace", "cannot write"),
    ],
)
def test_wrong_usage(arguments, complaint):
    result = CliRunner().invoke(command, f"http://127.0.0.1:1/ --uri a://b {arguments}".split())
    assert result.exit_code == 2
    assert complaint in result.output
    assert "s3cret" not in result.output
