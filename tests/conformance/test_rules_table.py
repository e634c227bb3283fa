"""docs/reference/rules.md says what rules.py and the tests' markers say."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import pytest

from mcp_sub_server.protocol.rules import RULES
from tests.support.outside import ROOT


def load(path):
    return SimpleNamespace(**runpy.run_path(str(path)))


@pytest.fixture(scope="module")
def table():
    return load(ROOT / "scripts" / "rules-table")


def test_each_server_rule_is_held_by_a_test_and_each_marker_names_a_rule(table):
    assert table.problems() == []


def test_each_client_must_has_a_case_or_a_finding_or_a_reason_for_neither(table):
    assert table.unchecked_musts() == []


def test_a_must_with_none_of_the_three_is_reported(table, monkeypatch):
    monkeypatch.setitem(RULES, "c.new", replace(RULES["c.id"], id="c.new"))
    assert "c.new" in table.unchecked_musts()


def test_what_is_called_unobservable_has_no_case_and_no_finding(table):
    observed = table.rules_with_a_finding() | table.cases_by_rule().keys()
    assert [it.id for it in RULES.values() if it.unobservable and it.id in observed] == []


def test_the_page_is_up_to_date(table):
    page = table.PAGE.read_text("utf-8")
    assert page == table.render(page), "run: .venv/bin/python scripts/rules-table"


def test_a_gap_is_reported_and_a_named_test_keeps_its_place(tmp_path):
    def write(name, *tests):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"@pytest.mark.rule({it!r})\ndef {n}(): ...\n" for n, it in tests))

    (tmp_path / "scripts").mkdir()
    script = tmp_path / "scripts" / "rules-table"
    script.write_bytes((ROOT / "scripts" / "rules-table").read_bytes())
    write("tests/server/test_b.py", ("test_old", "ping.reply"))
    write("tests/client/test_c.py", ("test_typo", "ping.rply"), ("test_client", "http.get"))
    table = load(script)
    assert "no test holds the server to http.get" in table.problems()
    assert "no test holds the server to ping.reply" not in table.problems()
    assert "a test cites ping.rply, which is no rule" in table.problems()

    page = table.render("")
    write("tests/server/test_a.py", ("test_new", "ping.reply"))
    assert table.render(page) == page
    write("tests/server/test_b.py")
    assert table.render(page) == page.replace("test_old", "test_new").replace("test_b", "test_a")
