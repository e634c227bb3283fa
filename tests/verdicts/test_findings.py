import orjson
import pytest

from mcp_sub_server.trace.records import Record
from mcp_sub_server.verdicts.findings import findings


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
