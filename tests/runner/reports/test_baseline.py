"""What a baseline excuses, what it demands, and how it is read."""

import json

import pytest

from mcp_sub_server.rules.engine import Finding
from mcp_sub_server.runner.reports.baseline import apply_baseline
from mcp_sub_server.runner.reports.comparison import read_results
from mcp_sub_server.runner.reports.junit import to_junit
from mcp_sub_server.runner.reports.results import Report, to_json
from tests.runner.reports import made_up
from tests.runner.reports.made_up import report, suite


def result(grade, case="sse/crlf", **more):
    return made_up.result(grade, case, **more)


def compared(run, *entries):
    saved = json.dumps({"results": [{"case": "sse/crlf"} | entry for entry in entries]})
    apply_baseline(read_results(saved.encode()), run, ["sse/crlf", "sse/comments"])
    return run


@pytest.mark.parametrize(
    ("entry", "grade", "known", "stale"),
    [
        ({}, "fail", True, []),
        ({}, "fragile", True, []),
        ({"verdict": "fragile", "outcome": "crashed"}, "fragile", True, []),
        ({"verdict": "fragile", "outcome": "hung"}, "fail", False, []),
        # As the first release wrote them, with no outcome.
        ({"verdict": "fragile"}, "fail", True, []),
        ({"verdict": "fail"}, "fragile", True, []),
        ({"verdict": "pass"}, "fail", False, []),
        ({}, "pass", False, ["sse/crlf: it is now pass"]),
        ({}, "inconclusive", False, []),
        ({"verdict": "fail", "outcome": "hung"}, "fragile", True, ["sse/crlf: it is now fragile"]),
        ({"transport": "http+sse"}, "fail", False, []),
        (
            {"revision": "28.07.2026"},
            "fail",
            False,
            ["sse/crlf 28.07.2026: there is no such revision"],
        ),
        ({"transport": "STDIO"}, "fail", False, ["sse/crlf STDIO: there is no such transport"]),
        ({"workload": "tools"}, "fail", False, []),
        ({"client": "its earlier version"}, "fail", True, []),
        ({"case": "sse/comments"}, "fail", False, []),
        ({"case": "sse/gone"}, "fail", False, ["sse/gone: there is no such case"]),
    ],
)
def test_what_an_entry_excuses(entry, grade, known, stale):
    run = compared(report(result(grade)), entry)
    assert (run.results[0].known, run.stale) == (known, stale)


def test_an_entry_with_no_workload_means_subscribe():
    run = Report([suite(result("fail")), suite(result("fail"), workload="tools")])
    assert [each.known for each in compared(run, {}).results] == [True, False]


def test_among_several_clients_an_entry_excuses_only_its_own():
    run = Report([suite(result("fail")), suite(result("fail"), client="two")])
    assert [each.known for each in compared(run, {"client": "two"}).results] == [False, True]


@pytest.mark.parametrize(
    ("before", "now", "untested", "code"),
    [
        ("pass", "inconclusive", True, 1),
        ("tolerated", "inconclusive", True, 1),
        ("pass", "tolerated", False, 1),
        ("tolerated", "pass", False, 0),
        ("inconclusive", "inconclusive", False, 0),
        ("inconclusive", "tolerated", False, 0),
        ("inconclusive", "fragile", False, 1),
    ],
)
def test_whatever_got_worse_fails_the_run(before, now, untested, code):
    run = compared(report(result(now), result("pass", "sse/comments")), {"verdict": before})
    assert (run.results[0].no_longer_tested, run.exit_code) == (untested, code)
    assert ("<failure" in to_junit(run)) == bool(code)


def breaking(*rules, outcome="broke a rule"):
    made = result("fail", outcome=outcome)
    made.findings = [Finding(rule, "MUST", "how", 1, (2,)) for rule in rules]
    made.verdict = made.verdict._replace(rule=rules[0] if outcome == "broke a rule" else "")
    return made


@pytest.mark.parametrize(
    ("before", "now", "code"),
    [
        (breaking("c.accept"), breaking("c.accept"), 0),
        (breaking("c.accept"), breaking("c.accept", "c.id"), 1),
        (breaking("c.accept"), breaking("c.accept", outcome="lost a message"), 1),
        (breaking("c.accept", "c.id"), breaking("c.id"), 0),
        (breaking("c.accept", outcome="lost a message"), breaking("c.accept"), 0),
    ],
)
def test_a_known_broken_rule_does_not_excuse_another_cause(before, now, code):
    [entry] = json.loads(to_json(report(before)))["results"]
    assert compared(report(now), entry).exit_code == code


def in_both_eras(modern, legacy, **more):
    old = suite(result(legacy, revision="2025-11-25"), revision="2025-11-25", **more)
    return Report([suite(result(modern)), old])


@pytest.mark.parametrize(("modern", "code"), [("pass", 0), ("fail", 1)])
def test_a_baseline_of_one_era_gates_that_era_and_the_run_says_how_to_add_the_other(modern, code):
    run = compared(in_both_eras(modern, "fail"), {"verdict": "pass", "revision": "2026-07-28"})
    [note] = run.notes
    assert (run.exit_code, "no results in 2025-11-25" in note, "--json" in note) == (
        code,
        True,
        True,
    )
    assert "2025-11-25, which the baseline lacks, has problems in 1 case" in run.headline
    assert to_junit(run).count("<failure") == code


def test_a_revision_that_was_asked_for_fails_the_run_though_the_baseline_lacks_it():
    run = in_both_eras("pass", "fail", revision_was_given=True)
    assert compared(run, {"verdict": "pass", "revision": "2026-07-28"}).exit_code == 1


@pytest.mark.parametrize("strict", [False, True])
def test_after_a_change_of_revision_what_ran_in_both_is_compared_and_the_rest_listed(strict):
    old = {"revision": "2025-11-25"}
    run = compared(report(result("fail"), strict=strict), old, old | {"case": "sse/comments"})
    assert (run.results[0].known, run.not_run) == (True, ["sse/comments 2025-11-25"])
    assert "changed from 2025-11-25 to 2026-07-28" in run.notes[0]
    assert (run.exit_code, "<failure" in to_junit(run)) == (strict, strict)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_results_as_a_shell_saves_them_are_a_baseline(encoding):
    saved = to_json(report(result("fail", reason="é"))).replace("\n", "\r\n").encode(encoding)
    run = report(result("fail"), result("fail", "sse/comments"))
    apply_baseline(read_results(saved), run, ["sse/crlf", "sse/comments"])
    assert [each.known for each in run.results] == [True, False]
    assert json.loads(to_json(run))["results"][0]["known"] is True


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"{", "line 1"),
        (b"[]", "object"),
        (b"<!doctype html>", "`fuzz --json`"),
        (b'{"results": [{"verdict": "fail"}]}', "case"),
        (b'{"results": [{"case": null}]}', "case"),
        (b'{"results": [{"case": "sse/crlf", "verdict": "failed"}]}', "failed"),
        (b'{"version": 2, "results": []}', "version"),
        (b'{"format": "mcp-sub-server-replay", "results": []}', "format"),
    ],
)
def test_a_bad_baseline_is_refused_with_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        read_results(data)
