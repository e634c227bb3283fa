"""The server's docs are held to the code, and the how-to's examples are run."""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_sub_server import testing
from mcp_sub_server.cli import serve
from mcp_sub_server.server.oauth.settings import OAuthSettings
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.trace import log
from mcp_sub_server.web import control
from tests.support.outside import ROOT, program
from tests.support.server import environment
from tests.support.wire import PENDING, REVIEWED, connect


def page(name):
    [path] = (ROOT / "docs").rglob(f"{name}.md")
    return path.read_text("utf-8")


def rows(name, heading):
    """The cells of each table whose first column has this heading."""
    tables = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", page(name), re.MULTILINE)
    lines = "".join(tables).splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_each_flag_is_listed_and_its_variable_has_the_name_that_the_page_says():
    text = page("configuration")
    without_variable = re.findall(r"`(--[\w-]+)`", re.search(r"every flag but (.*?)\.", text)[1])
    for option in serve.command.params:
        assert all(f"`{flag}`" in text for flag in option.opts), option.opts
        flag = option.opts[0]
        variable = f"MCP_TEST_{flag.removeprefix('--').replace('-', '_').upper()}"
        assert option.envvar == (None if flag in without_variable else variable)


def test_each_limit_is_listed_with_its_default():
    listed = {flag.strip("`"): default for flag, default, _ in rows("configuration", "Limit")}
    assert listed == {
        option.opts[0]: str(option.default)
        for option in serve.command.params
        if re.match(r"--max-|--\w+-idle-", option.opts[0])
    }


def test_each_log_line_is_listed_with_its_level():
    listed = {
        (level, line)
        for level, lines in rows("configuration", "Level")
        for line in re.findall(r"`.*?`", lines)
    }
    real = {(level, f"`[{event}] {text}`") for event, (level, text) in log._EVENTS.items()}
    assert real <= listed


def test_each_route_is_listed_with_its_members():
    listed = {route.strip("`"): body for route, body, *_ in rows("control-api", "Route")}
    real = {
        f"{it.verb} {it.pattern.replace(control.RUN, '/api/runs/{id}')}": it
        for it in control.ROUTES
    }
    assert listed.keys() == real.keys()
    for name, route in real.items():
        assert set(re.findall(r"`(\w+)`", listed[name])) == set(route.members), name


def test_each_run_setting_is_listed_with_its_default():
    cells = " ".join(settings for _, settings in rows("control-api", "For"))
    listed = dict(re.findall(r"`(\w+)=?(.*?)`", cells))
    real = dataclasses.asdict(RunSettings())
    assert listed.keys() == real.keys()
    for name, value in real.items():
        assert isinstance(value, tuple) or listed[name] == json.dumps(value), name


def test_each_python_method_is_listed():
    for prefix, kind in (("control", testing.Control), ("run", testing.RunControl)):
        for name, _ in inspect.getmembers(kind):
            assert name.startswith("_") or f"`{prefix}.{name}" in page("control-api")


def test_the_scenarios_page_has_the_real_texts_and_tools(board):
    assert blocks("scenarios", "text") == [f"{PENDING}\n", f"{REVIEWED}\n"]
    client = connect(board)
    client.call("enable_reports")
    listed = {
        name.strip("`"): set(re.findall(r"`(\w+)`", it))
        for name, it, _ in rows("scenarios", "Tool")
    }
    assert listed == {
        tool["name"]: set(tool["inputSchema"].get("properties", ()))
        for tool in client.result("tools/list")["tools"]
    }


def test_the_pytest_examples_pass_in_a_project_that_only_has_the_package_installed(tmp_path):
    examples = "\n\n".join(blocks("control-api", "python"))
    (tmp_path / "test_examples.py").write_text(examples, "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout  # which pytest gives only if it found tests
    assert "skipped" not in done.stdout


def test_the_shell_example(mcp_server):
    program("curl")
    [script] = blocks("control-api", "sh")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = environment(SERVER=mcp_server.origin, PATH=path, no_proxy="*")
    output = subprocess.check_output([program("sh"), "-c", script], env=variables, timeout=100)
    assert REVIEWED in output.decode()


def test_each_oauth_setting_is_listed_with_its_default():
    listed = {name.strip("`"): default for name, default, _ in rows("test-sign-in", "Name")}
    real = dataclasses.asdict(OAuthSettings())
    assert listed == {name: f"`{json.dumps(value)}`" for name, value in real.items()}


@pytest.mark.mcp_run(oauth=True)
def test_the_sign_in_example(mcp_run):
    exec(blocks("test-sign-in", "python")[0], names := {})
    names["test_calls_share_one_refresh"](mcp_run)
