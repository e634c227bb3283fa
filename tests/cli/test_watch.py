"""`watch`, run as a user runs it."""

import json
import os
import shlex
import socket
import subprocess

import pytest

from mcp_sub_server.protocol import revisions
from tests.support.server import COMMAND, environment, server_process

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
    ("until", "code", "complaint"),
    [([], 0, ""), (["--until", "x y"], 1, "error: 'x y' did not appear within 2 s\n")],
)
def test_timeout(mcp_run, until, code, complaint):
    done = watch(mcp_run.url, "--timeout", "2", *until)
    assert (done.returncode, done.stderr) == (code, complaint)
    assert done.stdout.count("status: pending") == 1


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
