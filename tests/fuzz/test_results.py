"""Baselines, JUnit XML and the page, from results that are made up here."""

import json
from xml.etree import ElementTree

import pytest

from mcp_sub_server.analysis.verdicts.judge import Verdict
from mcp_sub_server.fuzz.reports.junit import to_junit
from mcp_sub_server.fuzz.reports.page import wire_log
from mcp_sub_server.fuzz.reports.results import Result, apply_baseline, read_baseline
from mcp_sub_server.trace.records import Record

IDS = ("sse/a", "sse/b")


def result(grade, case="sse/a", client="one", revision="2026-07-28", reason="why"):
    verdict = Verdict(grade, reason)
    return Result(case, "legal", "What.", "sse.fields", client, revision, "stdio", verdict)


@pytest.mark.parametrize(
    ("entry", "grade", "known", "stale"),
    [
        ({}, "fail", True, []),
        ({}, "fragile", True, []),
        ({"verdict": "fragile"}, "fragile", True, []),
        ({"verdict": "fragile"}, "fail", False, ["sse/a: it is now fail"]),
        ({}, "pass", False, ["sse/a: it is now pass"]),
        ({}, "inconclusive", False, []),
        ({"revision": "2025-11-25"}, "fail", False, []),
        ({"transport": "http+sse"}, "fail", False, []),
        ({"client": "its earlier version"}, "fail", True, []),
        ({"case": "sse/b"}, "fail", False, []),
        ({"case": "sse/gone"}, "fail", False, ["sse/gone: there is no such case"]),
    ],
)
def test_what_an_entry_excuses(entry, grade, known, stale):
    found = result(grade)
    assert apply_baseline([{"case": "sse/a"} | entry], [found], IDS) == stale
    assert found.known is known


def test_among_several_clients_an_entry_excuses_only_its_own():
    results = [result("fail"), result("fail", client="two")]
    assert apply_baseline([{"case": "sse/a", "client": "two"}], results, IDS) == []
    assert [it.known for it in results] == [False, True]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_as_a_shell_saves_it_keeps_only_the_problems(encoding):
    entries = [{"case": "sse/a", "verdict": "fail"}, {"case": "sse/b", "verdict": "pass"}]
    text = json.dumps({"results": entries}, indent=2).replace("\n", "\r\n")
    assert read_baseline(text.encode(encoding)) == entries[:1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "line 1"),
        (b"[]", "object"),
        (b'{"results": [{"verdict": "fail"}]}', "case"),
        (b'{"results": [{"case": "sse/a", "verdict": "failed"}]}', "failed"),
        (b'{"version": 2, "results": []}', "version"),
        (b'{"format": "mcp-sub-server-replay", "results": []}', "format"),
    ],
)
def test_a_bad_baseline_is_refused_with_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        read_baseline(data)


def test_junit_counts_each_kind_and_stays_well_formed():
    known = result("fragile", "sse/b")
    known.known = True
    hostile = result("fail", reason='\x00\x1b[0m ]]> <&" \ufffe')
    results = [hostile, known, result("tolerated", "sse/c"), result("inconclusive", "sse/d")]
    root = ElementTree.fromstring(to_junit(results, [("two stdio", "it never connected")]))
    counts = {name: root.get(name) for name in ("tests", "failures", "errors", "skipped")}
    assert counts == {"tests": "5", "failures": "1", "errors": "1", "skipped": "2"}
    assert ']]> <&"' in root.find(".//testcase[@name='sse/a']/failure").get("message")


def test_a_long_wire_log_keeps_its_ends_and_what_is_cited():
    records = [Record(n, 0, "output", 0, {"stream": "stdout"}, b"x" * 5000) for n in range(1, 1001)]
    log = wire_log(records, [500])
    kept = [number for number, kind, _ in log if kind == "output"]
    assert kept == [*range(1, 121), 500, *range(991, 1001)]
    assert [kind for _, kind, _ in log].count("gap") == 2
    assert log[0][2].endswith("x\n(and 3,800 more bytes)")
