"""Each follower keeps the contract, on each transport."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from mcp_sub_server import followers
from tests.support import outside
from tests.support.server import COMMAND

MODERN, LEGACY = "2026-07-28", "2025-11-25"
INTERPRETERS = {
    "reference.py": lambda: sys.executable,
    "python_sdk_1.py": outside.python_sdk_1,
    "python_sdk_2.py": lambda: sys.executable,
    "typescript_sdk_1.mjs": outside.node_tool,
    "typescript_sdk_2.mjs": outside.node_tool,
}
DUAL_ERA = [name for name in INTERPRETERS if "_1." not in name]
each_follower = pytest.mark.parametrize("name", INTERPRETERS)


@contextmanager
def running(name, target):
    command = [INTERPRETERS[name](), Path(followers.__file__).with_name(name), target]
    with subprocess.Popen(command, cwd=outside.PEERS, stdout=subprocess.PIPE) as process:
        assert all(
            map(json.loads(process.stdout.readline()).get, ("library", "version", "runtime"))
        )
        try:
            yield process
        finally:
            process.kill()


def expect(process, uri, text):
    for line in process.stdout:
        if json.loads(line) == {"uri": uri, "text": text}:
            return
    pytest.fail(f"it ended with {process.wait()} and had not printed {text!r}")


@pytest.mark.parametrize(
    ("name", "url", "revision"),
    [
        *((name, "url", MODERN) for name in DUAL_ERA),
        *((name, "url", LEGACY) for name in INTERPRETERS),
        *((name, "sse_url", "2024-11-05") for name in INTERPRETERS),
    ],
)
def test_pages_and_updates(mcp_server, name, url, revision):
    run = mcp_server.create_run("board", [revision], page_size=1)
    run.set_resource("test://second/page", "é\u2028")
    with running(name, getattr(run, url)) as process:
        expect(process, "test://second/page", "é\u2028")
        run.set_resource("test://second/page", "updated")
        expect(process, "test://second/page", "updated")
        if revision == MODERN:
            run.end_streams("drop")
        run.set_resource("test://second/page", "status: reviewed")
        expect(process, "test://second/page", "status: reviewed")
        assert process.wait(30) == 0


@each_follower
@pytest.mark.skipif(os.name != "posix", reason="starts the server from a shell script")
def test_stdio(name, tmp_path):
    program = tmp_path / "a server"
    options = "--stdio --update-on read --update-delay 0 --log-level silent"
    program.write_text(f"#!/bin/sh\nexec {shlex.join(COMMAND)} {options}\n")
    program.chmod(0o755)
    with running(name, program) as process:
        statuses = [json.loads(line)["text"].partition("\n")[0] for line in process.stdout]
        assert (statuses, process.wait(30)) == (["status: pending", "status: reviewed"], 0)


@each_follower
def test_an_error_is_exit_3(mcp_run, name):
    mcp_run.delete()
    with running(name, mcp_run.url) as process:
        assert all(json.loads(line).keys() == {"warning"} for line in process.stdout)
        assert process.wait(30) == 3
