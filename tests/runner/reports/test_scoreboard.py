"""The scoreboard's result files and its page, from made-up runs."""

import json
import re
from html import unescape

import pytest

from mcp_sub_server.runner.reports import scoreboard
from mcp_sub_server.runner.reports.results import Report, to_json
from mcp_sub_server.trace import records
from mcp_sub_server.workloads.catalogue import WORKLOADS
from tests.runner.reports.made_up import result, suite

FILE = "subscribe.stdio.json"
ONE, TWO = "jsonrpc/id-never-issued", "jsonrpc/invalid-utf-8"
MARKUP = "<script>alert(1)</script>"


def add_run(folder, *results, version="1.0", **about):
    folder.mkdir(exist_ok=True)
    printed = to_json(Report([suite(*results, **about)])).encode()
    run = scoreboard.Measurement(printed, version, 2.0, 1.0)
    (folder / FILE).write_bytes(scoreboard.updated(folder / FILE, run))


def with_trace(folder, problem, sent):
    folder.mkdir(exist_ok=True)
    record = records.Record(2, 0.0, "out", 1, {"step": "raw"}, sent.encode())
    (folder / "trace.jsonl").write_bytes(records.dump("run", [record]))
    problem.extra["trace"] = "trace.jsonl"
    return problem


def verdicts(folder):
    stored = json.loads((folder / FILE).read_bytes())["results"]
    return {(each["case"], each["revision"]): each["verdict"] for each in stored}


def text_of(markup):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def cells(page, group):
    row = re.search(rf"<tr><th[^>]*>{group}</th>(.*?)</tr>", page, re.DOTALL)[1]
    return re.findall(r"<td>(.*?)</td>", row, re.DOTALL)


def behind(page, cell):
    anchor = re.search(r'href="#([^"]+)"', cell)[1]
    return page.split(f'id="{anchor}"')[1].split('<section class="log"')[0]


def test_a_cell_counts_a_group_and_leads_to_the_wire_of_each_problem(tmp_path):
    good, bad = tmp_path / "good", tmp_path / "bad"
    add_run(good, result("pass", ONE), result("inconclusive", TWO, reason="never reached"))
    add_run(bad, with_trace(bad, result("fail", ONE), "the bytes"), result("fragile", TWO))
    page = scoreboard.to_page([good, tmp_path / "never-run", bad])

    assert "Group good 1.0 2026-07-28 bad 1.0 2026-07-28 " in text_of(page)
    of_good, of_bad = cells(page, "jsonrpc")
    assert 'class="grade pass"' in of_good
    assert 'class="grade fail"' in of_bad
    assert text_of(of_good).startswith("1 of 2 pass 1 inconclusive")
    assert text_of(of_bad).startswith("0 of 2 pass 1 fail 1 fragile")
    assert f"never reached: {TWO}" in text_of(behind(page, of_good))
    shown = text_of(behind(page, of_bad))
    assert "server to client, wire 1 the bytes" in shown
    assert f"scoreboard bad --workload subscribe --transport stdio -- --cases {ONE}" in shown
    assert shown.count("Its trace is missing.") == 1


def test_the_cases_that_were_not_run_are_counted(tmp_path):
    add_run(tmp_path, result("pass", ONE))
    page = scoreboard.to_page([tmp_path])
    workload = WORKLOADS["subscribe"]
    groups = [
        case.group
        for case in workload.cases
        for revision, transport in workload.places(case)
        if (revision.name, transport) == ("2026-07-28", "stdio")
    ]
    assert text_of(*cells(page, "stdio")) == f"{groups.count('stdio')} not run"
    assert text_of(*cells(page, "Total")) == f"1 of 1 pass {len(groups) - 1} not run"


def test_a_group_with_no_conclusive_result_is_not_green(tmp_path):
    add_run(tmp_path, result("inconclusive", ONE))
    assert 'class="grade inconclusive"' in cells(scoreboard.to_page([tmp_path]), "jsonrpc")[0]


def test_what_an_implementation_wrote_stays_text(tmp_path):
    problem = with_trace(tmp_path, result("fail", ONE, reason=MARKUP), MARKUP)
    add_run(tmp_path, problem, result("tolerated", TWO, reason=MARKUP), version=MARKUP)
    page = scoreboard.to_page([tmp_path])
    assert MARKUP not in page
    assert text_of(page).count(MARKUP) == 4


def test_a_run_replaces_only_the_results_that_it_has(tmp_path):
    add_run(tmp_path, result("fail", ONE), result("fail", TWO))
    add_run(tmp_path, result("fragile", ONE, revision="2025-11-25"), revision="2025-11-25")
    add_run(tmp_path, result("pass", ONE))
    assert verdicts(tmp_path) == {
        (ONE, "2026-07-28"): "pass",
        (TWO, "2026-07-28"): "fail",
        (ONE, "2025-11-25"): "fragile",
    }
    assert text_of(*cells(scoreboard.to_page([tmp_path]), "jsonrpc")).startswith("1 of 3 pass")


def test_results_of_another_version_are_not_mixed_in(tmp_path):
    add_run(tmp_path, result("fail", ONE))
    add_run(tmp_path, result("pass", TWO), version="2.0")
    assert verdicts(tmp_path) == {(TWO, "2026-07-28"): "pass"}


def test_a_client_that_did_not_start_costs_no_earlier_result(tmp_path):
    add_run(tmp_path, result("fail", ONE))
    add_run(tmp_path, result("inconclusive", ONE, revision=None), revision=None, version="")
    assert verdicts(tmp_path)[ONE, "2026-07-28"] == "fail"
    assert "did not start" in scoreboard.to_page([tmp_path])
    add_run(tmp_path, result("pass", TWO))
    assert verdicts(tmp_path) == {(ONE, "2026-07-28"): "fail", (TWO, "2026-07-28"): "pass"}


@pytest.mark.parametrize("content", ["", "{", '{"results": []}', "<html>"])
def test_a_file_that_holds_something_else_is_named_and_left_alone(tmp_path, content):
    (tmp_path / FILE).write_text(content)
    with pytest.raises(scoreboard.BadResults, match=FILE):
        scoreboard.to_page([tmp_path])
    with pytest.raises(scoreboard.BadResults, match=FILE):
        add_run(tmp_path, result("pass", ONE))
    assert (tmp_path / FILE).read_text() == content
