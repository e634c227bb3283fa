"""`watch`, run as a user runs it."""

import json
import os
import shlex
import signal
import socket
import subprocess

import psutil
import pytest

from mcp_sub_server.protocol import revisions
from tests.support.server import COMMAND, environment, server_process
from tests.support.wire import until

REVIEW = "test://review/status"


def watch(*arguments, **variables):
    return subprocess.run(
        [*COMMAND, "watch", *arguments],
        capture_output=True,
        encoding="utf-8",
        timeout=60,
        env=environment(**variables),
    )


@pytest.mark.parametrize("revision", [revisions.NEWEST.name, revisions.LEGACY[-1].name])
def test_until_a_text_appears_after_a_dropped_stream(mcp_server, revision):
    run = mcp_server.create_run("review", [revision], update_on="manual")
    command = [*COMMAND, "watch", run.url, "--json", "--until", "reviewed", "--timeout", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        first = json.loads(process.stdout.readline())
        run.end_streams("drop")
        run.advance()
        (second,) = map(json.loads, process.stdout)
    assert (list(first), first["uri"]) == (["uri", "text"], REVIEW)
    assert first["text"].startswith("status: pending\n")
    assert second["text"].startswith("status: reviewed\n")
    assert process.returncode == 0


@pytest.mark.mcp_run("board")
def test_only_the_named_resources_and_no_terminal_codes(mcp_run):
    mcp_run.set_resource("test://blob", b"\0")
    mcp_run.set_resource("test://log", "日本\x1b[2J\r\nend\n")
    uris = ["test://missing", "test://blob", "test://log"]
    done = watch(mcp_run.url, *uris, "--until", "end", PYTHONIOENCODING="cp1252")
    assert done.stdout == "--- test://blob is binary\n--- test://log\n日本\\x1b[2J\nend\n"
    assert done.stderr.startswith("cannot read 'test://missing': ")
    assert done.returncode == 0


@pytest.mark.mcp_run(update_on="manual")
@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [([], 0, ""), (["--until", "x y"], 1, "error: 'x y' did not appear within 2 s\n")],
)
def test_timeout(mcp_run, arguments, code, complaint):
    done = watch(mcp_run.url, "--timeout", "2", *arguments)
    assert (done.returncode, done.stderr) == (code, complaint)
    assert done.stdout.count("status: pending") == 1


def test_to_have_read_nothing_is_no_success(mcp_run):
    assert watch(mcp_run.url, "test://missing", "--timeout", "1").returncode == 3


def test_token():
    with server_process("--token", "sesame") as server:
        assert watch(server.url, "--until", "pending", MCP_WATCH_TOKEN="sesame").returncode == 0
        assert watch(server.url, "--until", "pending").returncode == 3


@pytest.mark.skipif(os.name != "posix", reason="starts the server from a shell script")
def test_a_program_is_a_stdio_server(tmp_path):
    program = tmp_path / "my server"
    program.write_text(f"#!/bin/sh\nexec {shlex.join(COMMAND)} --stdio --update-delay 0\n")
    program.chmod(0o755)
    assert watch(str(program), "--until", "status: reviewed").returncode == 0


def test_a_stdio_server_may_have_arguments():
    arguments = ["--stdio", "--update-delay", "0", "--updated-status", "see http://a b"]
    assert watch(shlex.join([*COMMAND, *arguments]), "--until", "see http://a b").returncode == 0


def test_no_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = watch(f"http://127.0.0.1:{unused.getsockname()[1]}/mcp")
    assert done.returncode == 3
    assert done.stderr.startswith("error: cannot connect to 127.0.0.1:")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["localhost:8089"], "not an http or https URL"),
        (["no-such-program --stdio"], "nor an installed program"),
        ([" "], "nor an installed program"),
        (["python 'server.py"], "No closing quotation"),
        (["localhost:8089", "no uri"], "not a URI"),
        (["localhost:8089", "--timeout", "nan"], "not a number"),
    ],
)
def test_wrong_usage(arguments, complaint):
    done = watch(*arguments)
    assert done.returncode == 2
    assert complaint in done.stderr


@pytest.mark.parametrize(
    ("path", "revision"),
    [("mcp", "2026-07-28"), ("mcp", "2025-11-25"), ("sse", "2024-11-05"), (None, "2026-07-28")],
)
@pytest.mark.mcp_run(update_delay_seconds=0, update_on="read")
def test_the_trace_is_what_check_reads(mcp_run, tmp_path, path, revision):
    stdio = shlex.join([*COMMAND, "--stdio", "--update-delay", "0", "--update-on", "read"])
    server = mcp_run.url.removesuffix("mcp") + path if path else stdio
    trace = tmp_path / "trace.jsonl"
    options = ["--revision", revision, "--trace", trace, "--token", "sesame"]
    assert watch(server, "--until", "reviewed", *options).returncode == 0
    assert "sesame" not in trace.read_text("utf-8")
    checked = subprocess.run([*COMMAND, "check", "--json", trace], capture_output=True, check=True)
    methods = [message.get("method") for message in json.loads(checked.stdout)["messages"]]
    assert "notifications/resources/updated" in methods
    assert "resources/read" in methods


@pytest.mark.mcp_run(refuse_listen=True)
def test_no_poll_refuses_a_server_that_will_send_no_updates(mcp_run):
    done = watch(mcp_run.url, "--no-poll")
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr.startswith("error: no updates can come: ")


@pytest.mark.skipif(os.name != "posix", reason="starts the server from a shell script")
@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ("sleep 100 & exec {server}", None),
        ("sleep 100 & exec {server}", "SIGINT"),
        ("sleep 100 & {server}; exec sleep 100", "SIGTERM"),
    ],
)
def test_no_process_of_a_stdio_server_is_left(tmp_path, script, ending):
    folder = tmp_path / "served"
    folder.mkdir()
    (folder / "a").write_text("first")
    server = shlex.join([*COMMAND, "--stdio", "--scenario", "files", "--root", str(folder)])
    shell = shlex.join(["sh", "-c", script.format(server=server)])
    command = [*COMMAND, "watch", shell, "--until", "last"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        started = psutil.Process(process.pid).children(recursive=True)
        assert "sleep" in [each.name() for each in started]
        if ending:
            process.send_signal(getattr(signal, ending))
        else:
            (folder / "a").write_text("last")
        assert process.wait(60) == (130 if ending else 0)
    until(lambda: not any(map(is_alive, started)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
