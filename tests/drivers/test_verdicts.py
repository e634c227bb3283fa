"""Agents and bridges with one fault each get the verdict for it, by the commands of the how-tos."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from mcp_sub_server.app import open_runner
from mcp_sub_server.drivers import bridge
from mcp_sub_server.drivers.agent import AgentDriver
from mcp_sub_server.drivers.supervisor import Launch
from mcp_sub_server.runner.campaign import Campaign
from mcp_sub_server.runner.runner import Subject
from mcp_sub_server.runner.suite_run import SuiteRun
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS
from tests.drivers.fakes import agent_profile, bridge_command
from tests.support.outside import ROOT
from tests.support.server import COMMAND


def fuzz(*arguments, cwd=None):
    """The grade and the outcome of each result."""
    done = subprocess.run([*COMMAND, "fuzz", "--json", *arguments], capture_output=True, cwd=cwd)
    report = json.loads(done.stdout)
    assert report["failed_controls"] == []
    return [(it["verdict"], it["outcome"]) for it in report["results"]]


def commands_in(page):
    text = (ROOT / "docs" / "how-to" / page).read_text("utf-8")
    return [shlex.split(it) for it in re.findall(r"^mcp-sub-server fuzz (.*)", text, re.MULTILINE)]


def test_the_how_to_for_agents(tmp_path):
    shutil.copy(agent_profile(tmp_path), tmp_path / "my-agent.toml")
    _, over_http, over_stdio = commands_in("fuzz-my-agent.md")
    assert fuzz(*over_http, cwd=tmp_path) == [("pass", "coped")]
    assert fuzz(*over_stdio, cwd=tmp_path) == [("pass", "coped")]


def test_the_how_to_for_bridges():
    (words,) = commands_in("fuzz-my-bridge.md")
    words[words.index("--via") + 1] = shlex.join(bridge_command())
    assert fuzz(*words) == [("pass", "coped")]


async def verdict(driver, case, workload="tools", deadline=5, revision=None):
    async with open_runner(deadline, jobs=2) as runner:
        campaign = Campaign(runner)
        subject = Subject("fake", driver, "streamable-http", WORKLOADS[workload], revision)
        subject = await campaign.control(subject)
        assert not subject.habits.problem
        return (await SuiteRun(campaign, subject).attempt(CASES[case])).result.verdict


@pytest.mark.parametrize(
    ("options", "case", "grade", "outcome"),
    [
        ("", "http/error-500", "pass", "recovered"),
        ("--defect lf-only", "sse/crlf", "fail", "lost a message"),
        ("", "tools/is-error", "pass", "coped"),
        ("--defect structured-only", "tools/structured-beside-text", "pass", "showed part"),
        ("--defect needs-types", "tools/schema-with-one-of", "tolerated", "gave up"),
        ("--defect needs-types", "tools/schema-of-optional-argument", "fragile", "gave up"),
        ("--defect dies-on-error", "http/error-502-page", "fragile", "crashed"),
        ("--defect hangs-on-error", "http/error-502-page", "fragile", "hung"),
    ],
)
async def test_an_agent(options, case, grade, outcome, tmp_path):
    found = await verdict(AgentDriver.named(agent_profile(tmp_path, options)), case, deadline=1)
    assert (found.grade, found.outcome) == (grade, outcome)


@pytest.mark.parametrize(
    ("options", "workload", "case", "grade", "outcome"),
    [
        ("", "subscribe", "sse/crlf", "pass", "coped"),
        ("--defect lf-only", "tools", "sse/crlf", "fail", "lost a message"),
        # The deadline is longer than the timeout that our client has by default.
        ("--defect silent-on-error", "tools", "http/error-502-page", "fragile", "hung"),
        # The bridge rightly takes the first response for the answer, and our client refuses it.
        ("", "tools", "jsonrpc/lone-surrogate", "inconclusive", "unknown"),
    ],
)
async def test_a_bridge(options, workload, case, grade, outcome):
    driver = bridge.BridgeDriver(bridge_command(options))
    found = await verdict(driver, case, workload, deadline=3)
    assert (found.grade, found.outcome) == (grade, outcome)


async def test_a_fault_of_the_client_behind_it_is_not_the_bridges(monkeypatch):
    plain = [sys.executable, "-I", "-S", str(ROOT / "tests" / "followers" / "plain.py")]
    faulty = [*plain, "--defect", "trims-cursor"]
    monkeypatch.setattr(bridge, "_our_client", lambda _, address: Launch([*faulty, address]))
    driver = bridge.BridgeDriver(bridge_command())
    found = await verdict(driver, "resource/cursor-is-opaque", "subscribe", revision="2025-11-25")
    assert found.grade == "inconclusive"
    assert found.reason.endswith("our client does the same over stdio with no bridge")
