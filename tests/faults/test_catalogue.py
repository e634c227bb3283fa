"""What holds of the catalogue as a whole, and of its page."""

import re
import runpy
from collections import Counter

import pytest

from mcp_sub_server.faults import catalogue
from mcp_sub_server.faults.catalogue import CASES
from mcp_sub_server.protocol.rules import RULES
from tests.faults.choice import places
from tests.support.outside import ROOT

# A modern client probes a legacy server, and HTTP+SSE carries later revisions than its own.
ACROSS_REVISIONS = ("c.probe", "sse.endpoint")


@pytest.fixture(scope="module")
def table():
    return runpy.run_path(str(ROOT / "scripts" / "cases-table"))


def test_no_id_or_description_is_used_twice_in_a_group():
    assert len(CASES) == sum(len(module.group.cases) for module in catalogue._MODULES)
    assert len({(case.group, case.description) for case in CASES.values()}) == len(CASES)


def test_each_group_has_eight_cases_and_a_third_of_all_are_legal(table):
    groups = Counter(case.group for case in CASES.values())
    assert set(groups) == set(table["GROUPS"]) and min(groups.values()) >= 8
    assert 3 * sum(case.kind == "legal" for case in CASES.values()) >= len(CASES) >= 150


def test_each_case_is_well_formed():
    for case in CASES.values():
        assert re.fullmatch(r"[a-z]+/[a-z0-9]+(-[a-z0-9]+)*", case.id)
        assert re.fullmatch(r".+\.", case.description), case.id
        assert places(case), case.id
        assert set(case.left_waiting) <= set(case.transports), case.id
        thread = r"https://github\.com/[\w.-]+/[\w.-]+/(issues|pull)/\d+"
        assert case.report is None or re.fullmatch(thread, case.report), case.id


def test_a_case_lists_only_revisions_that_have_its_rule():
    for case in CASES.values():
        if case.rule not in ACROSS_REVISIONS:
            assert set(case.revisions) <= set(RULES[case.rule].revisions), case.id


def test_an_illegal_case_breaks_a_must_in_each_of_its_revisions():
    for case in CASES.values():
        if case.kind == "illegal":
            assert {RULES[case.rule].level_in(it) for it in case.revisions} == {"MUST"}, case.id


def test_the_page_is_up_to_date(table):
    page = table["PAGE"].read_text("utf-8")
    assert page == table["render"](), "run: .venv/bin/python scripts/cases-table"
