"""The survey of servers: its record, its page, and its questions put to the Python SDKs."""

import os
import re
import sys
from collections import defaultdict

import pytest

from mcp_sub_server.workloads.catalogue import CASES
from survey import coverage, page, record
from survey.behaviours import name_of
from survey.questions import QUESTIONS, ask
from survey.servers import PROGRAMS, SERVERS
from tests.support.outside import python_sdk_1

RECORD = record.load()
BEHAVIOURS = [pair for question in RECORD.values() for pair in question["behaviours"].items()]
needs_posix = pytest.mark.skipif(os.name != "posix", reason="selects on pipes, and sends SIGTERM")


def test_the_page_shows_the_record():
    assert page.FILE.read_text("utf-8") == page.updated(RECORD)


def test_the_record_has_each_question_and_each_pinned_server():
    assert {name: question["asks"] for name, question in RECORD.items()} == QUESTIONS
    assert {
        (server, setup)
        for _, behaviour in BEHAVIOURS
        for server, setups in behaviour["servers"].items()
        for setup in setups
    } == {(server.name, setup) for server in SERVERS for setup in server.setups}


def test_each_behaviour_is_named_for_its_answer_and_holds_no_session_id():
    for name, behaviour in BEHAVIOURS:
        assert name_of(behaviour["answer"]) == name
        assert not re.search(r"[0-9a-f]{12}|[A-Z2-7]{26}", str(behaviour["answer"]))


def test_each_behaviour_has_one_case_or_one_reason_for_none():
    for question, entry in RECORD.items():
        for name in entry["behaviours"]:
            found = coverage.find(coverage.CASES + coverage.WITHOUT_A_CASE, question, name)
            assert len(found) == 1, (question, name, found)


def test_a_case_names_just_the_servers_that_have_its_behaviours():
    having = defaultdict(set)
    for question, entry in RECORD.items():
        for name, behaviour in entry["behaviours"].items():
            for case_id in coverage.find(coverage.CASES, question, name):
                having[case_id] |= behaviour["servers"].keys()
    assert having == {
        case.id: {server.removesuffix(" (stateless)") for server in case.servers}
        for case in CASES.values()
        if case.servers
    }


def test_each_case_about_real_servers_is_a_smoke_case():
    assert all(case.smoke for case in CASES.values() if case.servers or case.group == "servers")


def test_another_behaviour_or_a_missing_answer_is_drift():
    answers = {"stdio/probe": {"body": "", "end": "exit"}}
    lines = list(record.drift(RECORD, "python-sdk 1.30.0", "stdio", answers))
    assert "stdio/probe: was error-32602, is exit" in lines
    assert "stdio/prompts-list: was result-empty, is not asked" in lines


@pytest.mark.parametrize(("name", "drifts"), [("fastmcp 2.14.7", False), ("go-sdk 1.2.0", True)])
def test_a_known_race_is_no_drift_in_that_server_alone(name, drifts):
    ended = RECORD["http/restart-stream"]["behaviours"]["200-sse-ended"]["answer"]
    lines = record.drift(RECORD, name, "http", {"http/restart-stream": ended})
    assert ("http/restart-stream: was 200-sse-cut, is 200-sse-ended" in lines) == drifts


@needs_posix
@pytest.mark.parametrize("setup", ["http", "stdio"])
def test_a_server_that_cannot_start_is_an_error_and_not_a_behaviour(setup):
    with pytest.raises(ChildProcessError, match="did not start"):
        ask([sys.executable, "-c", "pass"], setup)


@needs_posix
@pytest.mark.parametrize("setup", ["http", "sse", "stdio"])
@pytest.mark.parametrize("name", ["python-sdk 1.30.0", "python-sdk 2.4.1"])
def test_the_python_sdks_answer_as_recorded(name, setup):
    server = next(server for server in SERVERS if server.name == name)
    python = python_sdk_1() if server.version.startswith("1.") else sys.executable
    answers = ask([python, str(PROGRAMS / server.program)], setup)
    assert list(record.drift(RECORD, name, setup, answers)) == []
