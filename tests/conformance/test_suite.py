"""The official conformance suite, with no baseline. A warning or a skipped check fails too."""

import json
import re
import subprocess

import pytest

from tests.support.outside import node_tool
from tests.support.server import server_process

UNSCORED = {
    "2025-11-25": {"server-session-lifecycle", "server-sse-polling", "json-schema-2020-12"},
    "2026-07-28": {
        "json-schema-2020-12",
        "http-header-validation",
        "http-custom-header-server-validation",
    },
}


def suite(*arguments):
    command = [node_tool(), node_tool("conformance"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=100)


def run_suite(url, folder, *arguments):
    """Its exit code, and for each scenario the checks that did not succeed."""
    done = suite("server", "--url", url, "-o", folder, *arguments)
    faults = {}
    for path in folder.glob("*/checks.json"):
        name = re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]
        if name.startswith("tasks-"):  # an extension, which the server does not declare
            continue
        checks = json.loads(path.read_text("utf-8"))
        assert any(it["status"] in ("SUCCESS", "FAILURE") for it in checks), (
            f"{name} checks nothing"
        )
        faults[name] = [it for it in checks if it["status"] not in ("SUCCESS", "INFO")]
    assert faults, done.stdout + done.stderr
    return done.returncode, faults


@pytest.fixture(scope="module")
def server():
    with server_process("--scenario", "conformance") as process:
        yield process


@pytest.mark.parametrize(("revision", "required"), [("2025-11-25", 30), ("2026-07-28", 37)])
def test_every_required_scenario_passes_and_the_unscored_ones(server, tmp_path, revision, required):
    code, faults = run_suite(server.url, tmp_path, "--requirements", revision)
    assert {name: checks for name, checks in faults.items() if checks} == {}
    assert faults.keys() >= UNSCORED[revision]
    assert len(faults.keys() - UNSCORED[revision]) == required
    assert code == 0
    assert not [it for it in server.control.default.trace() if it.get("event") == "error"]


@pytest.mark.parametrize(("revision", "count"), [("2025-03-26", 1), ("2025-06-18", 27)])
def test_a_server_held_to_an_older_revision_passes_its_scenarios(server, tmp_path, revision, count):
    """Left the choice, the suite would agree on 2025-11-25 for nearly all of them."""
    run = server.control.create_run("conformance", [revision])
    code, faults = run_suite(run.url, tmp_path, "--spec-version", revision)
    assert {name: checks for name, checks in faults.items() if checks} == {}
    assert (code, len(faults)) == (0, count)


def test_the_suite_fails_a_server_without_the_fixtures(server, tmp_path):
    run = server.control.create_run("board")
    code, faults = run_suite(run.url, tmp_path, "--scenario", "tools-call-image")
    assert code == 1
    assert faults["tools-call-image"]
