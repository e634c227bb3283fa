"""Grouping, and the reports that need no browser: JUnit XML, Markdown and the terminal summary."""

import json
import re
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from mcp_sub_server.cli.fuzz.summary import print_summary, progress_bar
from mcp_sub_server.grading.verdict import REAL_SERVERS
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.runner.reports.difference import difference
from mcp_sub_server.runner.reports.grouping import problem_groups
from mcp_sub_server.runner.reports.junit import to_junit
from mcp_sub_server.runner.reports.markdown import to_markdown
from mcp_sub_server.runner.reports.page import to_page
from mcp_sub_server.runner.reports.results import Report, to_json
from mcp_sub_server.runner.reports.wire_log import wire_log
from mcp_sub_server.trace.records import Record
from tests.runner.reports.made_up import report, result, suite


def summary(run, capsys, verbose=False):
    print_summary(run, stderr=False, verbose=verbose)
    return capsys.readouterr().out


def junit_children(run):
    tests = ElementTree.fromstring(to_junit(run)).iter("testcase")
    return {test.get("name"): test[0].tag for test in tests}


def test_problems_are_grouped_by_outcome_and_point_worst_first_with_the_smallest_case():
    groups = problem_groups(
        suite(
            result("fail", "a/known", known=True),
            result("fragile", "a/hang"),
            result("fragile", "a/hang-at-list", point="the list"),
            result("fragile", "a/another-hang-at-list", point="the list"),
            result("fragile", "a/crash", outcome="crashed"),
            result("fail", "a/large", bytes_sent=900),
            result("fail", "a/small", bytes_sent=800),
            result("pass", "a/fine", outcome="lost a message"),
        )
    )
    assert [(group.title.split(" (")[0], [r.case for r in group.results]) for group in groups] == [
        ("lost a message at the update", ["a/small", "a/large"]),
        ("crashed at the update", ["a/crash"]),
        ("hung at the list", ["a/hang-at-list", "a/another-hang-at-list"]),
        ("hung at the update", ["a/hang"]),
        ("lost a message at the update", ["a/known"]),
    ]


def with_rule(made_up, rule):
    made_up.verdict = made_up.verdict._replace(rule=rule)
    return made_up


def test_another_requirement_error_or_grade_is_another_problem_but_another_era_is_not():
    legacy = {"revision": "2025-11-25"}
    groups = problem_groups(
        suite(
            result("fail", "a/1", reason="no reply to id 7"),
            result("fail", "a/2", reason="TypeError"),
            with_rule(result("fail", "a/3", reason="TypeError"), "c.result-type"),
            result("fragile", "a/4", reason="TypeError", outcome="lost a message"),
        ),
        suite(result("fail", "a/1", reason="no reply to id 12", **legacy), **legacy),
    )
    assert [group.example.case for group in groups] == ["a/1", "a/2", "a/3", "a/4"]
    assert groups[0].count == "1 case in 2026-07-28, 1 case in 2025-11-25"


def test_a_broken_rule_is_one_problem_wherever_it_shows():
    broke = [
        with_rule(result("fail", f"a/{point}", outcome="broke a rule", point=point), rule)
        for point, rule in (("x", "c.accept"), ("y", "c.accept"), ("z", "c.ping"))
    ]
    titles = [(group.title, len(group.results)) for group in problem_groups(suite(*broke))]
    assert titles == [("broke c.accept", 2), ("broke c.ping", 1)]


def test_neither_the_servers_that_are_named_nor_what_came_of_a_broken_rule_split_a_problem():
    hung = [result("fragile", f"a/{name}", reason=f"why{REAL_SERVERS}{name}") for name in "xy"]
    broke = [
        with_rule(result("fail", f"b/{outcome}", outcome=outcome), "c.reinit-404")
        for outcome in ("broke a rule", "session lost")
    ]
    assert [len(group.results) for group in problem_groups(suite(*hung, *broke))] == [2, 2]


@pytest.mark.parametrize("line", ['{"text": "caf\\u00c3\\u00a9 au lait"}', "cafÃ© au lait"])
def test_a_garbled_text_is_shown_beside_the_one_that_was_sent(line, capsys):
    sent = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"text": "café au lait"}})
    records = [
        Record(1, 0, "out", 1, {"step": "frame"}, f"{sent}\n".encode()),
        Record(2, 0, "output", 0, {"stream": "stdout"}, line.encode()),
    ]
    run = report(result("fail", outcome="garbled", difference=difference(records, [2])))
    for text in (summary(run, capsys), to_markdown(run), to_junit(run)):
        assert "caf[[é]] au lait" in text
        assert "caf[[Ã©]] au lait" in text
    assert "caf<ins>Ã©</ins> au lait" in to_page(run)


@pytest.mark.parametrize(("source", "name"), [("client_info", "name"), ("library", "library")])
def test_junit_names_outlast_an_upgrade_of_the_client(source, name):
    def names(version, revision):
        given = {source: {name: "mine", "version": version}}
        tested = suite(result("pass"), client=f"mine {version}", revision=revision, **given)
        tests = ElementTree.fromstring(to_junit(Report([tested]))).iter("testcase")
        return [(test.get("classname"), test.get("name")) for test in tests]

    assert (
        names("1.0", "2025-06-18") == names("2.0", "2025-11-25") == [("mine legacy stdio", "sse/a")]
    )


def test_the_page_names_the_library_and_labels_a_client_info_that_differs():
    info, library = {"name": "mcp", "version": "0.1.0"}, {"library": "mcp", "version": "1.30.0"}
    tested = suite(result("fail"), client="mcp 0.1.0", client_info=info, library=library)
    page = to_page(Report([tested]))
    assert "<th>mcp 1.30.0<" in page
    # At the top, and in the bug report.
    assert page.count("mcp 0.1.0") == page.count("clientInfo: mcp 0.1.0") == 2


def test_a_log_gets_a_line_of_progress_now_and_then(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr("mcp_sub_server.cli.fuzz.summary.time", Mock(monotonic=lambda: now[0]))
    with progress_bar() as show:
        for now[0] in range(25):
            show("cases", now[0], 25)
    assert capsys.readouterr().err == "cases: 10 of 25\ncases: 20 of 25\n"


def test_twenty_results_with_one_cause_are_one_entry(capsys):
    run = report(*(result("fragile", f"sse/{n}", bytes_sent=100 - n) for n in range(20)))
    rule = RULES["sse.fields"]
    for text in (summary(run, capsys), to_markdown(run)):
        assert text.count("mcp-sub-server fuzz") == text.count("hung at the update") == 1
        for part in ("--cases sse/19 ", rule.link, "It prints the text.", "why"):
            assert part in text


def test_on_a_narrow_terminal_prose_wraps_below_its_label_and_a_command_does_not(
    capsys, monkeypatch
):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")
    run = report(result("fail", reason="one two three four five six seven"))
    text = re.sub(r"\x1b\[[\d;]*m", "", summary(run, capsys))
    assert re.search(r"got +one two three four five *\n {14}six seven\n", text)
    assert run.results[0].command in text


def test_the_summary_counts_outcomes_and_lists_the_passes_when_asked(capsys):
    coped = [result("pass", f"sse/{n}") for n in range(12)]
    run = report(*coped, result("pass", "sse/last", outcome="gave up"))
    short = summary(run, capsys)
    assert "12 coped, 1 gave up" in short
    assert "sse/last" not in short
    assert re.search(
        r"pass +gave up +sse/last in 2026-07-28: why", summary(run, capsys, verbose=True)
    )


@pytest.mark.parametrize(
    ("run", "said"),
    [
        (report(result("pass"), stopped="interrupted"), "Partial results"),
        (report(result("inconclusive")), "No case was conclusive"),
        (report(), "No case was conclusive"),
    ],
)
def test_no_format_is_green_for_a_run_that_is_partial_or_tested_nothing(run, said, capsys):
    assert (run.exit_code, junit_children(run)["run"]) == (2, "error")
    assert json.loads(to_json(run))["partial"] is bool(run.stopped)
    for text in (to_json(run), to_junit(run), to_markdown(run), to_page(run), summary(run, capsys)):
        assert said in text


def test_junit_has_an_element_for_each_kind_of_result_and_stays_well_formed():
    tested = suite(
        result("fail", reason='\x00\x1b[0m ]]> <&" \ufffe', command="a \x1b\udcff"),
        result("fragile", "sse/known", known=True),
        result("tolerated", "sse/tolerated"),
        result("inconclusive", "sse/inconclusive"),
        result("inconclusive", "sse/passed-before", worse_than="pass"),
        workload="tools",
    )
    run = Report([tested, suite(client="two", control_failure="it never connected")], strict=True)
    assert junit_children(run) == {
        "sse/a": "failure",
        "sse/known": "skipped",
        "sse/tolerated": "system-out",
        "sse/inconclusive": "skipped",
        "sse/passed-before": "failure",
        "control": "error",
    }
    root = ElementTree.fromstring(to_junit(run))
    assert [root.get(total) for total in ("tests", "failures", "errors")] == list("621")
    # All that Jenkins' junit-10.xsd allows on the root.
    assert set(root.attrib) <= {"name", "time", "tests", "failures", "errors"}
    assert [it.get("name") for it in root] == ["one modern stdio tools", "two modern stdio"]
    assert [each.get("value") for each in root.findall(".//property[@name='workload']")] == [
        "tools",
        "subscribe",
    ]
    assert ']]> <&"' in root.find(".//testcase[@name='sse/a']/failure").get("message")


def test_markdown_puts_new_problems_first_each_with_its_command():
    run = report(result("fail", "sse/old", known=True), result("fragile", "sse/new"))
    tokens = MarkdownIt().parse(to_markdown(run))
    headings = [tokens[at + 1].content for at, it in enumerate(tokens) if it.markup == "###"][::2]
    assert headings == [
        "fragile: hung at the update (sse.fields), 1 case in 2026-07-28",
        "Known from the baseline",
        "Totals",
    ]
    commands = [it.content for it in tokens if it.type == "fence"]
    assert commands == ["mcp-sub-server fuzz --cases sse/new -- client\n"]


@pytest.mark.parametrize("ticks", ["", "`", "``", "```"])
def test_a_clients_text_is_only_ever_code_in_markdown(ticks):
    text = f"{ticks}EVIL <img src=x> [EVIL](//a.example) @EVIL\n```\n# EVIL | **EVIL**{ticks}"
    results = [
        result("fail", reason=text, command=text),
        result("inconclusive", "sse/b", reason=text, worse_than="pass"),
    ]
    suites = [suite(*results, client=text), suite(client=text, control_failure=text)]
    blocks = MarkdownIt().parse(to_markdown(Report(suites, warnings=[text], stale=[text])))
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {it.type for it in tokens if "EVIL" in it.content} == {"code_inline", "fence"}
    assert text.replace("\n", "\\n") in [it.content for it in tokens]


def test_markdown_fits_into_a_comment_however_much_went_wrong():
    long = "x" * 5000
    results = [result("fail", f"a/{n}", reason=long, point=f"{n % 100}") for n in range(2000)]
    run = Report([suite(*results, client=long)], stale=[long] * 500)
    assert len(to_markdown(run)) < 65_536
    assert "1800 more cases" in to_markdown(run)


def test_a_long_wire_log_keeps_its_ends_and_what_is_cited():
    data = "é".encode() * 5000
    records = [Record(n, 0, "output", 0, {"stream": "stdout"}, data) for n in range(1, 1001)]
    log = wire_log(records, [500])
    assert [it.number for it in log if it.kind != "gap"] == [*range(1, 121), 500, *range(991, 1001)]
    assert [it.number for it in log if it.kind == "gap"] == [121, 501]
    assert (log[0].data, log[0].omitted_bytes) == ("é" * 1200, 7600)
