import orjson
import pytest

from mcp_sub_server.analysis.findings import cancels_too_late, findings
from mcp_sub_server.trace.records import Record


def sent(method, **more):
    return "request", {}, orjson.dumps({"jsonrpc": "2.0", "method": method, **more})


def cancel(request_id):
    return sent("notifications/cancelled", params={"requestId": request_id})


def event(name):
    return "event", {"event": name, "session": "s"}, b""


WORK = [
    sent("initialize", id=0),
    event("initialize"),
    sent("tools/list", id=1),
    event("tools/list"),
]
INITIALIZED = sent("notifications/initialized")
EXIT = "exit", {"code": 0, "ended": None}, b""
KILLED = "exit", {"code": -15, "ended": "stopped"}, b""
GAP = "gap", {"dropped": 1}, b""


def judge(story, pace=0.01):
    return findings([Record(n, n * pace, it[0], 0, *it[1:]) for n, it in enumerate(story, 1)])


@pytest.mark.rule("c.initialized", "c.cancel")
@pytest.mark.parametrize(
    ("story", "rules"),
    [
        ([*WORK, EXIT], ["c.initialized"]),
        ([*WORK, INITIALIZED, cancel("1"), EXIT], ["c.cancel"]),
        # Each of these could be a race, or has lost its evidence.
        ([*WORK, INITIALIZED, EXIT], []),
        ([*WORK, KILLED], []),
        ([*WORK[:2], event("ping"), EXIT], []),
        ([GAP, *WORK, cancel(9), EXIT], []),
        ([*WORK, ("request", {}, b'{"cut'), cancel(9), EXIT], []),
        ([INITIALIZED, cancel(1.0), *WORK, EXIT], []),
        ([*WORK, INITIALIZED, cancel(9), KILLED], []),
        ([INITIALIZED, cancel([]), sent("a", id={}), sent("notifications/cancelled"), EXIT], []),
    ],
)
def test_only_what_is_certain_is_found(story, rules):
    assert [finding.rule for finding in judge(story)] == rules


def test_time_settles_what_an_exit_would():
    assert [finding.rule for finding in judge([*WORK, KILLED], pace=3)] == ["c.initialized"]


def test_a_rule_is_reported_once_with_a_count():
    recorded = "finding", {"rule": "c.cancel", "level": "MUST", "detail": "first"}, b""
    (finding,) = judge([cancel(9), *[recorded] * 12, EXIT])
    assert (finding.detail, finding.count, len(finding.records)) == ("first", 12, 10)


def exchange(wire, method, status, session="s", closed_by="server"):
    head = {"target": "/mcp", "headers": [("mcp-session-id", session)]}
    return [
        (wire, "request", head, sent(method, id=wire)[2]),
        (wire, "out", {"step": "head"}, b"HTTP/1.1 %d X\r\n" % status),
        (wire, "out", {"answers": method}, b""),
        (wire, "close", {"by": closed_by}, b""),
    ]


def on_wires(story, pace=1):
    story = [(0, *it) for it in (*WORK, INITIALIZED)] + story
    return [Record(n, n * pace, it[1], it[0], *it[2:]) for n, it in enumerate(story, 1)]


@pytest.mark.rule("c.reinit-404")
@pytest.mark.parametrize(
    ("story", "pace", "broken"),
    [
        (exchange(2, "ping", 404) + exchange(3, "ping", 404), 1, True),
        (exchange(2, "ping", 404) + exchange(3, "ping", 404), 0.1, False),
        (exchange(2, "ping", 404, closed_by="client") + exchange(3, "ping", 404), 1, False),
        (exchange(2, "ping", 404, "other") + exchange(3, "ping", 404, "other"), 1, False),
        (
            exchange(2, "ping", 404) + exchange(3, "ping", 404) + exchange(4, "initialize", 200),
            1,
            False,
        ),
    ],
)
def test_a_dead_session_that_stays_in_use(story, pace, broken):
    assert [it.rule for it in findings(on_wires(story, pace))] == ["c.reinit-404"] * broken


def test_a_late_cancellation_is_noticed_but_is_no_finding():
    asked, *answered = exchange(2, "tools/call", 200)
    late = on_wires([asked, *answered, (3, *cancel(2)), (0, *EXIT)])
    assert cancels_too_late(late)
    assert findings(late) == []
    assert not cancels_too_late(on_wires([asked, (3, *cancel(2)), *answered]))


@pytest.mark.parametrize(
    ("moment", "rules"), [("hello", ["c.body"]), ("read", ["c.caps", "c.body"])]
)
def test_what_rests_on_a_greeting_that_a_case_has_changed_is_no_finding(moment, rules):
    found = [
        ("finding", {"rule": rule, "level": "MUST", "detail": ""}, b"")
        for rule in ("c.caps", "c.body")
    ]
    assert [it.rule for it in judge([("fault", {"moment": moment}, b""), *found])] == rules
