"""What `fuzz` makes of its options before it starts any client."""

import os

import click
import pytest

from mcp_sub_server.cli import fuzz
from mcp_sub_server.cli.fuzz.options import Options
from mcp_sub_server.cli.fuzz.plan import make_plan
from tests.drivers.fakes import agent_profile
from tests.support.outside import ROOT

RELEASED_REPLAY = ROOT / "tests" / "released" / "9e75d73" / "replay.json"


def plan(*arguments):
    with fuzz.command.make_context("fuzz", list(map(str, arguments))) as context:
        return make_plan(Options(**context.params))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name the client"),
        (["--cases", "sse/nothing", "--", "true"], "no case matches 'sse/nothing'"),
        (["--cases", "stdio", "--", "true"], "--transport stdio"),
        (
            ["--cases", "lifecycle/probe-*", "--revision", "2026-07-28", "--", "true"],
            "needs --revision",
        ),
        (["--cases", "sse", "--mutations", "1", "--", "true"], "exclude each other"),
        (["--explore", "1", "--mutations", "1", "--", "true"], "exclude each other"),
        (["--explore", "1", "--agent", "any"], "does not apply to --agent"),
        (["--seed", "2", "--", "true"], "needs --mutations"),
        (["--cases", "sse/crlf", "--exclude", "sse", "--", "true"], "leaves no case"),
        (["--exclude", "sse/nothing", "--", "true"], "no case matches 'sse/nothing'"),
        (["--junit", "out", "--report", "./out", "--", "true"], "given to two options"),
        (["--baseline", os.devnull, "--", "true"], "the file is empty"),
        (
            ["--cases", "resource/cursor-is-opaque", "--workload", "tools", "--", "true"],
            "--workload subscribe",
        ),
        (["--workload", "call", "--tool-name", "", "--", "true"], "takes a name"),
        (["--agent", "no-such-agent"], "no-such-agent"),
        (["--agent", "codex", "--workload", "call"], "cannot run the call workload"),
        (["--via", "true", "--transport", "stdio"], "over HTTP"),
        (["--via", ""], "is empty"),
        (
            ["--replay", RELEASED_REPLAY, "--workload", "tools", "--", "true"],
            "is for --workload subscribe",
        ),
        (["--client", "true"], "NAME=COMMAND"),
        (["--baseline", __file__, "--", "true"], "line 1"),
        (["--report", f"{__file__}/report.html", "--", "true"], "cannot write"),
    ],
)
def test_wrong_usage_names_its_cause(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(click.UsageError) as refusal:
        fuzz.command.main(list(map(str, arguments)), standalone_mode=False)
    assert cause in refusal.value.format_message()


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (["--strict"], "--strict is ignored"),
        (["--tool-name", "search"], "--tool-name is ignored"),
        (["--mutations", "1", "--smoke"], "--smoke is ignored"),
        (["--replay", RELEASED_REPLAY, "--exclude", "sse"], "--exclude is ignored"),
        (["--smoke", "--cases", "sse/bare-cr,jsonrpc/deep-nesting"], "deep-nesting was not run"),
        (["--cases", "sse", "--transport", "http", "--transport", "stdio"], "applies to stdio"),
    ],
)
def test_what_would_be_ignored_gets_a_warning(arguments, warning):
    [given] = plan(*arguments, "--", "true").warnings
    assert warning in given


def test_agents_and_bridges_have_names_of_their_own_and_an_agent_means_tools(tmp_path):
    bridges = ["--via", "npx -y mcp-remote {url}", "--via", "/bin/mcp-remote --other {url}"]
    subjects = plan("--agent", agent_profile(tmp_path), *bridges).subjects
    assert [(each.name, each.driver.name, each.workload.task.name) for each in subjects] == [
        ("fake", "agent", "tools"),
        ("mcp-remote", "bridge", "tools"),
        ("mcp-remote (3)", "bridge", "tools"),
    ]


def test_a_released_replay_file_means_subscribe_in_its_one_revision():
    [subject] = plan("--replay", RELEASED_REPLAY, "--", "true").subjects
    assert (subject.workload.task.name, subject.revision) == ("subscribe", "2026-07-28")
