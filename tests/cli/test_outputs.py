"""What every option that writes a file promises, in each command that has one."""

import json
import os
import shlex
import signal
import socket
import stat
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import click
import pytest

from mcp_sub_server.rules.captures import reader
from mcp_sub_server.trace.records import header_line
from tests.support.outside import ROOT
from tests.support.server import COMMAND, environment

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs links, signals and sh")

PLAIN = [sys.executable, "-ISB", str(ROOT / "tests" / "followers" / "plain.py")]
AUDIT = "audit --uri test://notes --tool any"
PING = '{"jsonrpc":"2.0","id":1,"method":"ping"}\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes").write_text("precious")
    Path("trace").write_bytes(header_line())
    Path("client.py").write_text("print()")
    Path("my client").write_text("#!/bin/sh")
    Path("my client").chmod(0o755)
    Path("baseline").write_text('{"results": []}')
    profile = 'format = 1\ncommand = ["sh", "{profile_dir}/notes", "{url}", "{model_url}"]'
    Path("agent.toml").write_text(profile)
    Path("soft").symlink_to("notes")
    os.link("notes", "hard")
    Path("out").mkdir()
    Path("out/matrix.md").symlink_to("../notes")


@pytest.fixture
def dead_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"


def contents():
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mode)
        for path in Path().rglob("*")
    }


def in_process(line):
    name, *arguments = shlex.split(line)
    command = import_module(f"mcp_sub_server.cli.{name}").command
    return command.main(arguments, standalone_mode=False)


def shell(line, **more):
    """`mss` stands for our command."""
    script = f'mss() {{ {shlex.join(COMMAND)} "$@"; }}; {line}'
    return subprocess.run(
        ["sh", "-c", script], capture_output=True, text=True, env=environment(), **more
    )


def runs_in(path):
    return reader.read_trace(Path(path).read_text("utf-8")).runs


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("watch --trace soft URL", "other than a trace"),
        ("probe --trace notes -- true", "other than a trace"),
        (f"{AUDIT} --trace notes URL", "other than a trace"),
        (f"{AUDIT} --trace client.py -- python client.py", "reads or runs"),
        (f"{AUDIT} --junit new --trace out/../new URL", "two options"),
        (f"{AUDIT} --junit notes --trace notes/x URL", "Not a directory"),
        ("audit --uri a://b --shell 'date>>notes' --junit notes URL", "reads or runs"),
        ("fuzz --report soft -- sh notes", "reads or runs"),
        ("fuzz --report hard -- sh notes", "reads or runs"),
        ("fuzz --report notes -- true --config=notes", "reads or runs"),
        ("fuzz --report client.py -- python -m client", "program's source"),
        ("fuzz --junit 'my client' --client \"a=sh 'my client'\"", "reads or runs"),
        ("fuzz --junit notes --via 'sh notes {url}'", "reads or runs"),
        ("fuzz --markdown agent.toml --agent agent.toml", "reads or runs"),
        ("fuzz --markdown notes --agent agent.toml", "reads or runs"),
        ("fuzz --junit baseline --baseline baseline -- true", "reads or runs"),
        ("fuzz --junit soft --report hard -- true", "two options"),
        ("fuzz --junit new --traces new -- true", "two options"),
        ("fuzz --junit new/junit --traces notes/x -- true", "Not a directory"),
        ("fuzz --mutations 1 --out notes/x -- true", "Not a directory"),
        ("matrix --out out agent.toml", "reads or runs"),
        ("matrix --out notes/x", "Not a directory"),
    ],
)
def test_a_file_is_refused_before_anything_is_touched(line, cause, dead_url):
    before = contents()
    with pytest.raises(click.UsageError, match=f"cannot write .*{cause}"):
        in_process(line.replace("URL", dead_url))
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "probe --trace TRACE -- no-such-program",
        "watch URL --trace TRACE",
        f"{AUDIT} --junit notes --trace TRACE URL",
        f"{AUDIT} --junit notes --trace TRACE -- no-such-program",
        "fuzz --report notes --junit new/junit --traces TRACE.d -- no-such-program",
    ],
)
@pytest.mark.parametrize("trace", ["trace", "new/trace"])
def test_a_command_that_does_not_get_going_touches_nothing(line, trace, dead_url):
    before = contents()
    try:
        code = in_process(line.replace("URL", dead_url).replace("TRACE", trace))
    except click.ClickException as error:
        assert "cannot write" not in error.message
        code = error.exit_code
    assert (code in (2, 3), contents()) == (True, before)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("serve --port 0 --trace notes", "other than a trace"),
        ("tap --port 0 --trace notes URL", "other than a trace"),
        ("serve --stdio --trace /dev/stdout", "carries the MCP messages"),
        ("tap --trace /dev/stdout -- cat", "carries the MCP messages"),
        ("tap --trace new/trace -- no-such-program", "no such program"),
    ],
)
def test_a_server_or_a_tap_that_does_not_start_touches_nothing(line, cause, dead_url):
    before = contents()
    done = shell(f"mss {line}".replace("URL", dead_url), input="")
    assert (done.returncode != 0, done.stdout, contents()) == (True, "", before)
    assert cause in done.stderr


def test_each_start_adds_to_the_trace_and_keeps_what_it_held(review):
    trace = Path("new/folder/trace")
    shell(f"mss serve --stdio --trace {trace}", input=PING, check=True)
    held = trace.read_bytes() + b'{"run":"default","n":9,"ti'
    trace.write_bytes(held)
    shell(f"mss serve --stdio --trace {trace}", input=PING, check=True)
    in_process(f"watch {review.url} --until status --trace {trace}")
    assert in_process(f"probe --require 0 --trace {trace} -- true") == 0
    assert trace.read_bytes().startswith(held + b"\n")
    *names, _ = [run.name for run in runs_in(trace)]
    assert names == ["default", "default (2)", "watch"]
    assert stat.S_IMODE(trace.stat().st_mode) == 0o600


def test_fuzz_finishes_on_a_full_disk_and_names_each_file_that_it_lacks():
    options = "--json --cases sse/crlf,sse/comments --traces traces --report notes --markdown md"
    options += " --revision 2026-07-28"
    # Under the limit, Python would leave cut-off bytecode for later tests to import.
    limit = "export PYTHONDONTWRITEBYTECODE=1; ulimit -f 4"
    done = shell(f"{limit}; mss fuzz {options} -- {shlex.join(PLAIN)}")
    report = json.loads(done.stdout)
    assert [(row["verdict"], "trace" in row) for row in report["results"]] == [("pass", False)] * 2
    assert (done.returncode, report["partial"]) == (2, False)
    assert "cannot write 'traces/" in done.stderr
    assert "cannot write 'notes': File too large" in done.stderr
    assert "No problem" in Path("md").read_text("utf-8")
    assert Path("notes").read_text() == "precious"
    assert [*Path("traces").iterdir(), *Path().glob(".*")] == []


def test_a_report_to_a_redirected_stdout_comes_with_what_else_is_there():
    options = "--cases sse/crlf --revision 2026-07-28 --junit /dev/stdout"
    shell(f"(echo first; mss fuzz {options} -- {shlex.join(PLAIN)}) >log")
    log = Path("log").read_text("utf-8")
    assert log.startswith("first\n<?xml")
    assert log.endswith("No problem in 1 conclusive case.\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_audit_keeps_its_file_without_stdout_and_its_results_without_the_file(review):
    audit = f"mss {AUDIT} {review.url} --settle 0.01 --revision 2026-07-28 --json"
    assert shell(f"{audit} --junit new/junit >/dev/full").returncode == 2
    assert ElementTree.parse("new/junit").find(".//testcase[@name='subscribe']") is not None
    done = shell(f"{audit} --junit /dev/full")
    assert json.loads(done.stdout)["eras"][0]["steps"]
    assert "cannot write '/dev/full'" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_audit_gives_what_it_has_and_is_no_pass(review, number):
    review.set_resource("test://notes", "first")
    options = ["--uri", "test://notes", "--settle", "0.01", "--json", "--junit", "junit"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "audit", review.url, *options], **pipes) as audit:
        assert b"press Enter" in audit.stderr.readline()
        audit.send_signal(number)
        report = json.load(audit.stdout)
    assert (audit.returncode, report["exit_code"]) == (130, 130)
    assert report["summary"] == "could not test 2026-07-28: the audit was interrupted"
    modern, legacy = ({s["step"]: s["grade"] for s in era["steps"]} for era in report["eras"])
    assert (modern["subscribe"], modern["update"]) == ("pass", "not-tested")
    assert legacy == {"update": "not-tested"}
    suites = ElementTree.parse("junit").getroot()
    assert [suite.find("testcase/error") is not None for suite in suites] == [True, True]
