"""What a baseline excuses, what it demands, and how it is read."""

import json

import pytest

from mcp_sub_server.runner.reports.baseline import apply_baseline, read_baseline
from mcp_sub_server.runner.reports.results import Report, to_json
from tests.runner.reports.made_up import report, result, suite


def compared(run, *entries):
    apply_baseline({"results": [{"case": "sse/a"} | it for it in entries]}, run, ["sse/a", "sse/b"])
    return run


@pytest.mark.parametrize(
    ("entry", "grade", "known", "stale"),
    [
        ({}, "fail", True, []),
        ({}, "fragile", True, []),
        ({"verdict": "fragile", "outcome": "crashed"}, "fragile", True, []),
        ({"verdict": "fragile", "outcome": "hung"}, "fail", False, ["sse/a: it is now fail"]),
        # As the first release wrote them, with no outcome.
        ({"verdict": "fragile"}, "fail", True, []),
        ({"verdict": "fail"}, "fragile", True, []),
        ({"verdict": "pass"}, "fail", False, []),
        ({}, "pass", False, ["sse/a: it is now pass"]),
        ({}, "inconclusive", False, []),
        ({"revision": "2025-11-25"}, "fail", False, []),
        ({"transport": "http+sse"}, "fail", False, []),
        (
            {"revision": "28.07.2026"},
            "fail",
            False,
            ["sse/a 28.07.2026: there is no such revision"],
        ),
        ({"transport": "STDIO"}, "fail", False, ["sse/a STDIO: there is no such transport"]),
        ({"workload": "tools"}, "fail", False, []),
        ({"client": "its earlier version"}, "fail", True, []),
        ({"case": "sse/b"}, "fail", False, []),
        ({"case": "sse/gone"}, "fail", False, ["sse/gone: there is no such case"]),
    ],
)
def test_what_an_entry_excuses(entry, grade, known, stale):
    run = compared(report(result(grade)), entry)
    assert (run.results[0].known, run.stale) == (known, stale)


def test_an_entry_with_no_workload_means_subscribe():
    run = Report([suite(result("fail")), suite(result("fail"), workload="tools")])
    assert [it.known for it in compared(run, {}).results] == [True, False]


def test_among_several_clients_an_entry_excuses_only_its_own():
    run = Report([suite(result("fail")), suite(result("fail"), client="two")])
    assert [it.known for it in compared(run, {"client": "two"}).results] == [False, True]


@pytest.mark.parametrize(
    ("before", "now", "strict", "listed", "code"),
    [
        ("pass", "inconclusive", False, True, 0),
        ("pass", "inconclusive", True, True, 1),
        ("tolerated", "inconclusive", True, True, 1),
        ("pass", "tolerated", True, False, 0),
        ("inconclusive", "inconclusive", True, False, 0),
    ],
)
def test_a_pass_that_has_become_inconclusive(before, now, strict, listed, code):
    run = compared(report(result(now), result("pass", "sse/b"), strict=strict), {"verdict": before})
    assert (run.results[0].no_longer_tested, run.exit_code) == (listed, code)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_results_as_a_shell_saves_them_are_a_baseline(encoding):
    saved = to_json(report(result("fail", reason="é"))).replace("\n", "\r\n").encode(encoding)
    run = report(result("fail"), result("fail", "sse/b"))
    apply_baseline(read_baseline(saved), run, ["sse/a", "sse/b"])
    assert [it.known for it in run.results] == [True, False]
    assert json.loads(to_json(run))["results"][0]["known"] is True


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"{", "line 1"),
        (b"[]", "object"),
        (b'{"results": [{"verdict": "fail"}]}', "case"),
        (b'{"results": [{"case": null}]}', "case"),
        (b'{"results": [{"case": "sse/a", "verdict": "failed"}]}', "failed"),
        (b'{"version": 2, "results": []}', "version"),
        (b'{"format": "mcp-sub-server-replay", "results": []}', "format"),
    ],
)
def test_a_bad_baseline_is_refused_with_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        read_baseline(data)
