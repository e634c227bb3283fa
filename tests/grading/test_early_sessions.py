"""A session that a client opens before it works must not use up the fault."""

import pytest

from mcp_sub_server.faults.sessions import Sessions
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.catalogue import judge_of
from tests.grading.trials import LEGACY, Trial, verdict_of

TRIES = "--habit tries-first"
STREAMS = f"{TRIES} --habit opens-stream"
RESTART = "servers/restart-keeps-session"
# The grade, and how often the fault fired.
EXPECTED = {
    Trial(TRIES, "http/notification-gets-204", LEGACY): ("pass", 2),
    Trial(f"{STREAMS} --defect stream-loss-ends-session", RESTART, LEGACY, "tools"): ("fragile", 2),
    # Only its first session has a stream.
    Trial(TRIES, RESTART, LEGACY, "tools"): ("inconclusive", 1),
}
TRIALS = list(EXPECTED)


@pytest.mark.parametrize("trial", EXPECTED, ids=str)
def test_the_session_that_works_is_judged(traces, trial):
    fired = sum(record.kind == "fault" for record in traces[trial])
    assert (verdict_of(traces[trial]).grade, fired) == EXPECTED[trial]
    assert not judge_of(traces[trial]).habits.reopens


@pytest.mark.parametrize(
    ("usual", "opened", "places"),
    [
        ("", "a a", [0, 0]),
        ("a", "a a", [0, 0]),
        ("a a", "a a a", [1, 0, 0]),
        ("try a", "try try a a", [1, 1, 0, 0]),
        ("pid1 pid1", "pid2 pid2 pid2", [1, 0, 0]),
    ],
)
def test_a_session_that_replaces_another_is_counted_with_it(usual, opened, places):
    events = [
        Record(
            n=wire, time=0, kind="event", wire=wire, fields={"session": f"{wire}", "client": name}
        )
        for wire, name in enumerate(opened.split(), 1)
    ]
    sessions = Sessions(events)
    assert [sessions.before_work(event.wire, usual.split()) for event in events] == places
