"""Each caller keeps the contract of the tools workload."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_sub_server import followers
from mcp_sub_server.testing import Fuzzer
from tests.support import outside
from tests.support.scripted_tools import ASKING, REFUSAL, TOOL, result, serving
from tests.support.server import COMMAND

INTERPRETERS = {
    "reference_caller.py": lambda: sys.executable,
    "python_sdk_1_caller.py": outside.python_sdk_1,
    "python_sdk_2_caller.py": lambda: sys.executable,
    "typescript_sdk_1_caller.mjs": outside.node_tool,
    "typescript_sdk_2_caller.mjs": outside.node_tool,
    "ai_sdk_caller.mjs": outside.node_tool,
}
each_caller = pytest.mark.parametrize("name", INTERPRETERS)


def run(name, target):
    """Its exit status, and its lines but for warnings."""
    command = [INTERPRETERS[name](), Path(followers.__file__).with_name(name), target]
    if name == "reference_caller.py":
        command.append("--timeout=100")
    done = subprocess.run(command, cwd=outside.PEERS, stdout=subprocess.PIPE, timeout=100)
    lines = map(json.loads, done.stdout.splitlines())
    return done.returncode, [line for line in lines if not {"warning", "library"} & {*line}]


@each_caller
def test_the_contract_with_its_optional_parts(name):
    answers = result("one", "two"), REFUSAL, result("failed", isError=True), ASKING
    with serving(*answers, page_size=1) as (url, arguments):
        code, lines = run(name, url)
    listings = 1 if name == "ai_sdk_caller.mjs" else 2  # it has no handler for list changes
    assert [it["tools"] for it in lines if "tools" in it] == [["other", TOOL]] * listings
    first, second, third, asked, *rest = (it for it in lines if "tools" not in it)
    assert (first, third) == ({"text": "one\ntwo"}, {"text": "failed"})
    assert json.loads(asked["text"]) == {"action": "accept", "content": {"name": "Ada"}}
    assert ["out of order" in line["error"] for line in (second, *rest)] == [True] * 3
    assert (code, arguments) == (3, [{"depth": 1}] * 6)


@each_caller
@pytest.mark.skipif(os.name != "posix", reason="starts the server from a shell script")
def test_over_stdio_it_stops_at_the_reviewed_text(name, tmp_path):
    program = tmp_path / "a server"
    options = "--stdio --tool --initial-status reviewed --log-level silent"
    program.write_text(f"#!/bin/sh\nexec {shlex.join(COMMAND)} {options}\n")
    program.chmod(0o755)
    code, (_, only) = run(name, program)
    assert (code, only["text"].partition("\n")[0]) == (0, "status: reviewed")


@pytest.mark.parametrize("name", ["python_sdk_1_caller.py", "ai_sdk_caller.mjs"])
def test_it_starts_a_new_session_where_its_library_leaves_that_to_the_user(name, monkeypatch):
    monkeypatch.chdir(outside.PEERS)
    command = [INTERPRETERS[name](), Path(followers.__file__).with_name(name)]
    found = Fuzzer(command, workload="tools").verdict("servers/restart-gives-404", "2025-11-25")
    assert (found["verdict"], found["outcome"]) == ("pass", "recovered")
