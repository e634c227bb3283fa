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
from mcp_sub_server.web import control, trials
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


def test_each_flag_is_listed_with_its_variable_and_default():
    listed = {flags: more for flags, *more in rows("configuration", "Flag")}
    options = {
        ", ".join(f"`{it}`" for it in option.opts): option for option in serve.command.params
    }
    assert listed.keys() == options.keys()
    for flags, option in options.items():
        variable, default, _ = listed[flags]
        assert variable.strip("`") == (option.envvar or ""), flags
        has_default = type(option.default) in (str, int, float)
        assert default == f"`{option.default}`" if has_default else "`" not in default, flags


def test_each_log_line_is_listed_with_its_level():
    listed = {(level, line) for level, line, _ in rows("configuration", "Level")}
    real = {(level, f"`[{event}] {text}`") for event, (level, text) in log._EVENTS.items()}
    assert real <= listed


def test_each_route_is_listed_with_its_members():
    listed = {route.strip("`"): body for route, body, _ in rows("control-api", "Route")}
    real = {
        f"{it.verb} {it.pattern.replace(control.RUN, '/api/runs/{id}')}": it
        for it in (*control.ROUTES, *trials.routes(None))
    }
    assert listed.keys() == real.keys()
    for name, route in real.items():
        assert set(re.findall(r"`(\w+)`", listed[name])) == set(route.members), name


def test_each_run_setting_is_listed_with_its_default():
    listed = {name.strip("`"): default for name, default, _ in rows("control-api", "Setting")}
    real = dataclasses.asdict(RunSettings())
    assert listed.keys() == real.keys()
    for name, value in real.items():
        assert isinstance(value, tuple) or listed[name] == f"`{json.dumps(value)}`", name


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
    examples = "\n\n".join(blocks("testing-a-client", "python"))
    (tmp_path / "test_examples.py").write_text(examples, "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout  # which pytest gives only if it found tests
    assert "skipped" not in done.stdout


def test_the_shell_example(mcp_server):
    program("curl")
    [script] = blocks("testing-a-client", "sh")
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
