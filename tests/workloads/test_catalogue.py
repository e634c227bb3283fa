"""What holds of the catalogue as a whole, and of its page."""

import re
import runpy

import pytest

from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS
from tests.support.outside import ROOT
from tests.workloads.choice import places

# A modern client probes a legacy server, and HTTP+SSE carries later revisions than its own.
ACROSS_REVISIONS = ("c.probe", "c.fallback", "c.read-400", "c.version-retry")
ACROSS_REVISIONS += ("c.sse-fallback", "sse.endpoint")


@pytest.fixture(scope="module")
def table():
    return runpy.run_path(str(ROOT / "scripts" / "cases-table"))


def test_no_id_or_description_is_used_twice_in_a_group():
    for workload in WORKLOADS.values():
        assert all(CASES[case.id] is case for case in workload.cases)
    assert len({(case.group, case.description) for case in CASES.values()}) == len(CASES)


def test_each_case_is_well_formed():
    for case in CASES.values():
        assert re.fullmatch(r"[a-z]+/[a-z0-9]+(-[a-z0-9]+)*", case.id)
        assert re.fullmatch(r".+\.", case.description), case.id
        assert places(case, workloads=WORKLOADS), case.id
        assert set(case.expected.times_out_on) <= set(case.transports), case.id
        thread = r"[\w.-]+/[\w.-]+/(issues|pull)/\d+"
        assert not case.report or re.fullmatch(thread, case.report), case.id


def each_variant():
    for case in CASES.values():
        for name, transport, workload in places(case, workloads=WORKLOADS):
            yield BY_NAME[name], case.at(BY_NAME[name], transport, workload)


def test_a_case_applies_only_in_revisions_that_have_its_rule():
    assert not {
        (case.id, revision.name)
        for revision, case in each_variant()
        if case.rule not in ACROSS_REVISIONS and revision not in RULES[case.rule].revisions
    }


def test_an_illegal_case_breaks_a_must_in_each_of_its_revisions():
    assert not {
        (case.id, revision.name)
        for revision, case in each_variant()
        if case.kind == "illegal" and RULES[case.rule].level_in(revision) != "MUST"
    }


def test_the_page_is_up_to_date(table):
    page = table["PAGE"].read_text("utf-8")
    assert page == table["render"](), "run: .venv/bin/python scripts/cases-table"
