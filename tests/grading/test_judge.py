"""The grades, on real traces whose endings are then changed."""

import pytest

from mcp_sub_server.app import open_runner
from mcp_sub_server.faults.generator import mutation
from mcp_sub_server.faults.points import ANSWER
from mcp_sub_server.runner.replay import Replay
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.catalogue import judge_of
from mcp_sub_server.workloads.common.review import digest
from tests.grading.trials import LEGACY, MODERN, Trial, judge, verdict_of

LEGAL, GREY, ILLEGAL = "sse/crlf", "sse/heartbeat-event", "sse/done-marker"
ENDS, LEFT_WAITING = "subscription/stream-closes", "subscription/ack-untagged"
EXPIRES = "subscription/session-expires"
NAMED = {case: Trial("", case) for case in (LEGAL, GREY, ILLEGAL, ENDS, LEFT_WAITING)} | {
    "acted": Trial("--defect loose-ids", "jsonrpc/id-retyped"),
    "pending": Trial("--defect leaves-read-pending", "http/stream-ends-unanswered"),
    "caller": Trial("", LEGAL, LEGACY, "tools"),
    "structured": Trial("", "tools/structured-is-false", MODERN, "tools"),
    "no content": Trial("", "tools/content-missing", LEGACY, "tools"),
    "no version": Trial("", "jsonrpc/no-version", LEGACY),
    "cached": Trial("", "resource/fresh-for-an-hour", MODERN),
    "two acks": Trial("", "subscription/ack-twice", MODERN),
    "other id": Trial("--defect loose-ids", "subscription/ack-retyped-id", MODERN),
    "web page": Trial("", "http/page-with-200", LEGACY),
    "same cursor": Trial("--defect first-page-only", "tools/cursor-repeats", LEGACY, "tools"),
    "input": Trial("", "tools/input-state-alone", MODERN, "tools"),
    "one page": Trial("--defect first-page-only", "tools/pages", LEGACY, "tools"),
    "initialized": Trial("", "http/notification-gets-204", LEGACY),
    "unsubscribed": Trial("--defect no-subscribe-after-expiry", EXPIRES, LEGACY),
    "expired": Trial("--defect keeps-dead-session", "lifecycle/session-gone-at-request", LEGACY),
}
AGAIN = (
    "request",
    {"verb": "POST", "target": "/mcp", "http": "1.1", "headers": []},
    b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}',
)
TRIALS = list(NAMED.values())


@pytest.fixture(scope="module")
def runs(traces):
    return {name: traces[trial] for name, trial in NAMED.items()}


def of_the_case(records):
    """The requests that these tests make up break other rules, which would decide the verdict."""
    return judge_of(records).of_the_case()


def until(records, condition):
    return records[: next(at for at, it in enumerate(records) if condition(it)) + 1]


def after_fault(records, *more, step=0.001):
    return followed_by(until(records, lambda it: it.kind == "fault"), *more, step=step)


def followed_by(records, *more, step=0.001):
    last = records[-1]
    return records + [
        Record(last.n + at, last.time + at * step, kind, 0, *rest)
        for at, (kind, *rest) in enumerate(more, 1)
    ]


def exits(code, ended=None):
    return "exit", {"code": code, "ended": ended}


def deadline(seconds):
    return "deadline", {"seconds": seconds}


@pytest.mark.parametrize(
    ("ending", "grades"),
    [
        ([exits(3)], "fail tolerated tolerated tolerated"),
        ([exits(0)], "fail inconclusive inconclusive inconclusive"),
        ([exits(1)], "fail fragile fragile fragile"),
        ([exits(-11)], "fail fragile fragile fragile"),
        ([exits(-9, "flooded")], "fragile fragile fragile fragile"),
        ([deadline(5), exits(-15, "stopped")], "fail fragile fragile fragile"),
        ([deadline(5), exits(3)], "fail tolerated tolerated tolerated"),
        ([exits(-15, "stopped")], "inconclusive inconclusive inconclusive inconclusive"),
        ([], "inconclusive inconclusive inconclusive inconclusive"),
    ],
    ids=["error", "quiet", "crash", "signal", "flood", "hang", "late error", "stopped", "no end"],
)
def test_each_ending_in_each_class(runs, ending, grades):
    cases = LEGAL, GREY, ILLEGAL, ENDS
    found = [verdict_of(after_fault(runs[case], *ending)).grade for case in cases]
    assert found == grades.split()


@pytest.mark.parametrize("ending", [[exits(1)], [exits(3)], [deadline(5), exits(-15, "stopped")]])
def test_nothing_before_the_fault_is_an_accusation(runs, ending):
    before = until(runs[LEGAL], lambda it: it.kind == "fault")[:-1]
    verdict = verdict_of(followed_by(before, *ending))
    assert verdict[:2] == ("inconclusive", "the fault was never reached")


def test_a_gap_an_error_of_ours_or_overtime_is_no_accusation(runs):
    for record, reason in [
        (("gap", {"dropped": 1}), "the trace is incomplete"),
        (("event", {"event": "error", "message": "oops"}), "the server failed: oops"),
        (("event", {"event": "trial/overtime", "seconds": 60}), "was still at work after 60 s"),
    ]:
        verdict = verdict_of(after_fault(runs[LEGAL], record, exits(1)))
        assert verdict[:2] == ("inconclusive", reason)


def test_a_client_that_asked_again_is_not_suspected_of_a_read_that_hangs(runs):
    once = runs["pending"]
    twice = [copy for it in once for copy in [it] * (2 if it.kind == "fault" else 1)]
    assert [judge(records).grade for records in (once, twice)] == ["inconclusive", "pass"]


@pytest.mark.parametrize(
    ("between", "grade"),
    [("the same read", "inconclusive"), ("a new read", "pass"), ("a listen", "pass")],
)
def test_a_redirected_read_is_over_once_the_client_starts_afresh(runs, between, grade):
    faulted = until(runs["pending"], lambda it: it.kind == "fault")
    read = [it for it in faulted if it.kind == "request"][-1]
    sent = {
        "the same read": ("request", read.fields, read.data),
        "a new read": ("request", read.fields, b'{"id":"new","method":"resources/read"}'),
        "a listen": ("event", {"event": "subscriptions/listen"}),
    }[between]
    again = ("fault", dict(faulted[-1].fields))
    rest = [(it.kind, it.fields, it.data) for it in runs["pending"][len(faulted) :]]
    again[1]["expected"] = {"$kind": "Expected", "ends": True, "repeats": ["resources/read"]}
    assert of_the_case(followed_by(faulted, sent, again, *rest)).grade == grade


def test_to_act_and_then_give_up_is_no_pass(runs):
    acted = until(runs["acted"], lambda it: "decoy" in it.fields.get("start", ""))
    assert verdict_of(followed_by(acted, exits(3))).grade == "tolerated"


def test_a_wait_that_only_a_timeout_ends_is_a_hang_only_beyond_any_timeout(runs):
    short = verdict_of(after_fault(runs[LEFT_WAITING], deadline(5)))
    assert short.grade == "inconclusive"
    assert short.reason.endswith("run it with --deadline 90")
    long = verdict_of(after_fault(runs[LEFT_WAITING], deadline(90)))
    assert long[:2] == ("fragile", "nothing within 90 s of the response to its subscription")


@pytest.mark.parametrize(
    ("count", "step", "outcome"),
    [(10, 0.001, "gave up"), (11, 0.099, "stormed"), (99, 0.101, "gave up")],
)
def test_a_storm_is_more_than_ten_within_a_second(runs, count, step, outcome):
    records = after_fault(runs[ENDS], *[AGAIN] * count, exits(3), step=step)
    assert of_the_case(records).outcome == outcome


def test_requests_that_piled_up_while_the_server_stood_still_are_no_storm(runs):
    stall = "event", {"event": "trial/stalled", "seconds": 3}
    assert of_the_case(after_fault(runs[ENDS], *[AGAIN] * 15, stall, exits(3))).outcome == "gave up"


def test_a_client_s_own_timeout_earns_nothing_where_a_busy_machine_put_off_the_deadline(runs):
    overdue = "event", {"event": "trial/overdue"}
    assert judge(after_fault(runs[GREY], exits(3))).grade == "tolerated"
    assert judge(after_fault(runs[GREY], overdue, exits(3))).grade == "inconclusive"
    assert judge(after_fault(runs[LEGAL], overdue, exits(3))).grade == "fail"
    slow = followed_by(runs[GREY][:-1], overdue, exits(0))
    assert judge(slow).grade == "pass"


@pytest.mark.parametrize(
    ("case", "stalls", "grade"),
    [
        (GREY, (2, 2), "tolerated"),
        (GREY, (2, 2, 2), "inconclusive"),
        (LEGAL, (2, 2), "fail"),
        (LEGAL, (6,), "inconclusive"),
    ],
)
def test_giving_up_is_not_held_against_a_client_that_may_have_timed_out(runs, case, stalls, grade):
    events = [("event", {"event": "trial/stalled", "seconds": seconds}) for seconds in stalls]
    assert judge(after_fault(runs[case], *events, exits(3))).grade == grade


def test_a_stall_excuses_no_crash_and_costs_no_pass(runs):
    stall = "event", {"event": "trial/stalled", "seconds": 6}
    assert judge(after_fault(runs[LEGAL], stall, exits(1))).outcome == "crashed"
    assert judge(followed_by(runs[LEGAL][:-1], stall, exits(0))).grade == "pass"


def test_a_dead_session_is_held_against_a_client_only_after_its_404(runs):
    assert judge(runs["expired"]).grade == "fail"
    untold = [it for it in runs["expired"] if not it.data.startswith(b"HTTP/1.1 404")]
    assert "c.reinit-404" not in judge(untold).reason


def test_a_text_that_was_read_before_its_update_shows_nothing(runs):
    early = "event", {"event": "resources/read", "uri": "test://review/status", "version": 2}
    before = until(runs[LEGAL], lambda it: it.kind == "fault")[:-1]
    rest = [it._replace(n=it.n + 1) for it in runs[LEGAL][len(before) :]]
    verdict = verdict_of(followed_by(before, early) + rest)
    assert verdict.grade == "inconclusive"
    assert verdict.reason.startswith("had the text without the update")


def test_the_verdict_does_not_depend_on_when_it_is_asked(runs):
    for records in runs.values():
        assert judge([it._replace(time=it.time - 10**8) for it in records]) == judge(records)


def test_a_client_that_was_computing_all_the_time_has_not_hung(runs):
    busy = "deadline", {"seconds": 5, "busy": True}
    verdict = verdict_of(after_fault(runs[LEGAL], busy, exits(-15, "stopped")))
    assert verdict.grade == "inconclusive" and "computing" in verdict.reason


def test_a_reason_quotes_the_error_and_not_the_last_line(runs):
    lines = b"TypeError: x is not a function", b"    at main (a.js:1:1)", b"Node.js v22"
    stderr = [("output", {"stream": "stderr"}, line) for line in lines]
    verdict = verdict_of(after_fault(runs[ILLEGAL], *stderr, exits(1)))
    assert verdict.reason.endswith("(TypeError: x is not a function)")


def test_a_follower_that_warns_of_the_last_fault_and_then_stands_still_has_given_up(runs):
    warning = "output", {"stream": "stdout", "member": "warning", "message": "bad event"}
    always_warns = "event", {"event": "trial/watched", "warns": True}
    later_fault = "fault", {"case": ILLEGAL, "moment": "final_read"}

    def graded(*more):
        verdict = verdict_of(after_fault(runs[ILLEGAL], *more, exits(-15, "stopped")))
        return verdict.grade, verdict.outcome

    assert graded(warning, deadline(5)) == ("tolerated", "gave up")
    assert graded(deadline(5), warning) == ("fragile", "hung")
    assert graded(warning, later_fault, deadline(5)) == ("fragile", "hung")
    assert graded(always_warns, warning, deadline(5)) == ("fragile", "hung")
    assert graded(warning, ("deadline", {"seconds": 5, "busy": True}))[0] == "inconclusive"


@pytest.mark.parametrize(("name", "grade"), [("cached", "tolerated"), ("two acks", "inconclusive")])
def test_a_warning_costs_nothing_where_a_correct_client_may_wait(runs, name, grade):
    warning = "output", {"stream": "stdout", "member": "warning", "message": "odd"}
    for said in ([], [warning]):
        records = after_fault(runs[name], *said, deadline(5), exits(-15, "stopped"))
        assert verdict_of(records).grade == grade


@pytest.mark.parametrize(
    ("when", "is_habit", "grade"),
    [
        ("before the fault", False, "tolerated"),
        ("after the fault", False, "pass"),
        ("after the fault", True, "inconclusive"),
        ("as it closes", False, "tolerated"),
    ],
)
def test_only_a_warning_about_an_illegal_message_objects_to_it(runs, when, is_habit, grade):
    records = runs["other id"]
    fault = len(after_fault(records)) - 1
    at = {"before the fault": fault, "after the fault": fault + 1, "as it closes": -1}[when]
    warning = "output", {"stream": "stdout", "member": "warning", "message": "odd"}
    habit = "event", {"event": "trial/watched", "warns": is_habit, "waits_for_ack": True}
    later = [(each.kind, each.fields, each.data) for each in records[at:]]
    assert of_the_case(followed_by(records[:at], warning, habit, *later)).grade == grade


def driven_by(driver):
    return "event", {"event": "trial/watched", "driver": driver}


@pytest.mark.parametrize(
    ("driver", "is_waiting", "grade"),
    [("adapter", False, "pass"), ("adapter", True, "fragile"), ("command", False, "inconclusive")],
)
def test_a_warning_passes_only_if_the_read_is_known_to_be_over(runs, driver, is_waiting, grade):
    warning = "output", {"stream": "stdout", "member": "warning", "message": "bad type"}
    waiting = [("event", {"event": "adapter/unanswered", "op": "request"})] * is_waiting
    ending = warning, deadline(5), *waiting, exits(-15, "stopped")
    assert verdict_of(after_fault(runs["web page"], driven_by(driver), *ending)).grade == grade


def test_an_unusable_response_is_a_reason_to_stop_but_a_notification_is_not(runs):
    at_read = "fault", {"case": "jsonrpc/no-version", "moment": ANSWER}
    assert verdict_of(after_fault(runs["no version"], exits(3))).grade == "tolerated"
    assert verdict_of(after_fault(runs["no version"], at_read, exits(3))).grade == "pass"


def test_a_client_that_sends_no_cursor_has_not_met_one_that_repeats(runs):
    verdict = verdict_of(runs["same cursor"])
    assert verdict.grade == "inconclusive" and "next page" in verdict.reason


@pytest.mark.parametrize(
    ("driver", "instead", "grade", "said"),
    [
        ("agent", {"member": "error", "message": "malformed"}, "pass", "failed (malformed),"),
        ("bridge", {"member": "error", "message": "InvalidMessage: x"}, "pass", "in our client"),
    ],
)
def test_who_refused_a_result_with_no_content(runs, driver, instead, grade, said):
    records = runs["no content"]
    fault = next(record for record in records if record.kind == "fault")
    line = next(record for record in records[records.index(fault) :] if record.kind == "output")
    shown = line._replace(fields={"stream": "model", **instead}, data=b"")
    records = [shown if record is line else record for record in records]
    verdict = verdict_of(followed_by(records, driven_by(driver)))
    assert verdict.grade == grade and said in verdict.reason


def test_a_new_session_without_a_subscription_is_named_as_the_cause_of_a_hang(runs):
    verdict = verdict_of(runs["unsubscribed"])
    assert (verdict.grade, verdict.rule) == ("fragile", "res.updated")
    assert "did not subscribe again" in verdict.reason


@pytest.mark.parametrize(("is_habit", "grade"), [(False, "tolerated"), (True, "pass")])
def test_a_warning_about_legal_traffic_is_no_pass(runs, is_habit, grade):
    before = until(runs["caller"], lambda it: it.kind == "fault")
    warning = "output", {"stream": "stdout", "member": "warning", "message": "bad event"}
    habits = "event", {"event": "trial/watched", "warns": is_habit}
    rest = [it._replace(n=it.n + 2) for it in runs["caller"][len(before) :]]
    assert verdict_of(followed_by(before, warning, habits) + rest).grade == grade


@pytest.mark.parametrize(
    ("instead", "driver", "said"),
    [
        ({"digest": digest("false"), "start": "false"}, "agent", ("pass", "showed part")),
        ({"digest": digest("none"), "start": "none"}, "agent", ("tolerated", "showed part")),
        ({"member": "error", "message": "bad"}, "agent", ("fail", "lost a message")),
        ({"digest": "0", "start": "false"}, "command", ("fail", "lost a message")),
    ],
)
def test_what_a_host_shows_its_model_is_its_own_choice(runs, instead, driver, said):
    def changed(record):
        if record.kind == "output" and record.fields.get("version") == 2:
            return record._replace(fields={"stream": "model", **instead}, data=b"")
        if record.fields.get("event") == "trial/watched":
            return record._replace(fields={**record.fields, "driver": driver})
        return record

    verdict = verdict_of(list(map(changed, runs["structured"])))
    assert (verdict.grade, verdict.outcome) == said


@pytest.mark.parametrize(("words", "grade"), [("(empty)", "inconclusive"), ("", "tolerated")])
def test_a_host_that_shows_an_empty_result_has_reported_no_error(runs, words, grade):
    def changed(record):
        if record.fields.get("member") == "error":
            return record._replace(fields={"stream": "model", "digest": "0", "start": words})
        if record.fields.get("event") == "trial/watched":
            return record._replace(fields={**record.fields, "driver": "agent"})
        return record

    assert verdict_of(list(map(changed, runs["no content"]))).grade == grade


@pytest.mark.parametrize(
    ("member", "grade"), [("needs_terminal", "inconclusive"), ("error", "fail")]
)
def test_an_agent_is_not_blamed_for_having_no_terminal(runs, member, grade):
    agent = "event", {"event": "trial/watched", "driver": "agent"}
    line = "output", {"stream": "model", "member": member, "message": "no terminal"}
    assert judge(after_fault(runs["caller"], agent, line, exits(3))).grade == grade


def test_a_notice_about_the_terminal_before_the_fault_excuses_nothing(runs):
    agent = "event", {"event": "trial/watched", "driver": "agent"}
    notice = "output", {"stream": "model", "member": "needs_terminal", "message": "no terminal"}
    *before, fault = after_fault(runs["caller"])
    records = followed_by(before, agent, notice, ("fault", fault.fields), exits(3))
    assert judge(records).grade == "fail"


@pytest.mark.parametrize("driver", ["command", "agent"])
def test_paging_is_only_a_should(runs, driver):
    records = [
        it._replace(fields={**it.fields, "driver": driver})
        if it.fields.get("event") == "trial/watched"
        else it
        for it in runs["one page"]
    ]
    verdict = verdict_of(records)
    assert (verdict.grade, verdict.outcome) == ("tolerated", "gave up")


def test_a_client_that_leaves_without_the_retry_that_was_asked_for_gave_up(runs):
    verdict = verdict_of(after_fault(runs["input"], exits(3)))
    assert (verdict.grade, verdict.outcome) == ("fail", "gave up")
    assert verdict.reason.startswith("declared elicitation")


def test_a_crash_is_explained_by_stderr_and_not_by_a_failed_call(runs):
    panic = "output", {"stream": "stderr"}, b"panic: nil pointer"
    failed = "output", {"stream": "model", "member": "error", "message": "no tool"}, b""
    verdict = verdict_of(after_fault(runs["caller"], panic, failed, exits(2)))
    assert verdict.reason.endswith("(panic: nil pointer)")


def test_a_hang_after_a_notification_is_not_said_to_await_a_timeout(runs):
    records = runs["initialized"]
    wire = next(it.wire for it in records if it.kind == "fault")
    answered = until(records, lambda it: it.kind == "close" and it.wire == wire)
    verdict = verdict_of(followed_by(answered, deadline(5)))
    assert verdict.reason == "nothing within 5 s of the response to notifications/initialized"


async def test_a_mutation_is_judged_by_the_class_that_it_found_itself_to_have():
    case = Replay(mutation("update", [{"remove": "jsonrpc"}]), False, *MODERN).as_case("one")
    async with open_runner(deadline=5, jobs=1) as runner:
        records = await runner.run(Trial("--habit strict", "").subject, case)
    assert (case.kind, judge_of(records).case.kind) == ("grey", "illegal")
    assert verdict_of(records).grade == "tolerated"
