"""What earns a client time, and what does not. The time is made up."""

import pytest

from mcp_sub_server.runner.clock import TICK_SECONDS, Clock
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.common.review import ReviewWorkload

REQUEST = "request", {}, b""
FAULT = "fault", {"moment": "read"}, b""


def event(name, **fields):
    return "event", {"event": name, **fields}, b""


def out(step, data):
    return "out", {"step": step}, data


def time_up(happenings, *, deadline=5, quiet=0, busy=lambda now: 0, stall=range(0)):
    """The second in which the time is up, given (second, record) pairs."""
    now, waiting = 0, sorted(happenings, key=lambda it: it[0])
    clock = Clock(deadline, quiet, lambda: busy(now), ReviewWorkload.progress_in)
    for tick in range(10_000):
        now = tick * TICK_SECONDS
        if int(now) in stall:
            continue
        clock.tick(now)
        while waiting and waiting[0][0] <= now:
            kind, fields, data = waiting.pop(0)[1]
            clock.notice(Record(tick, now, kind, 1, fields, data))
        if clock.is_up():
            return round(now)
    return None


def each_second(record):
    return [(second, record) for second in range(1, 200)]


@pytest.mark.parametrize(("deadline", "expected"), [(1, 10), (5, 30), (90, 90)])
def test_starting_has_a_time_of_its_own(deadline, expected):
    assert time_up([], deadline=deadline) == expected
    assert time_up([(8, REQUEST)], deadline=deadline) == 8 + deadline


@pytest.mark.parametrize(
    ("happenings", "expected"),
    [
        ([(4, event("resources/list")), (8, event("resources/read", version=1))], 13),
        ([(4, ("output", {"digest": "d", "version": 3}, b""))], 9),
        ([(second, ("output", {"member": "tools"}, b"")) for second in (4, 8, 12)], 17),
        ([(1, FAULT), (4, event("refused", method="resources/list"))], 9),
        ([(1, FAULT), (1, event("fault/wait", seconds=3))], 9),
        ([(1, FAULT), (1, out("retry", b"retry: 7000\n\n"))], 13),
        ([(1, FAULT), (1, out("head", b"HTTP/1.1 429 \r\nRetry-After: 2\r\n\r\n"))], 8),
        ([(1, FAULT), (4, out("raw", b"d")), (8, out("raw", b"a"))], 13),
    ],
    ids=[
        "steps",
        "printing",
        "turns of a model that lacks the tool",
        "finding its session gone",
        "our pause",
        "retry",
        "Retry-After",
        "a slow fault",
    ],
)
def test_these_earn_time(happenings, expected):
    assert time_up([(0, REQUEST), *happenings]) == expected


@pytest.mark.parametrize(
    ("happenings", "expected"),
    [
        (each_second(event("ping")), 5),
        (each_second(("output", {"stream": "stderr"}, b"waiting")), 5),
        (each_second(event("resources/read", uri="a:b", version=1)), 7),
        (each_second(FAULT) + each_second(event("fault/wait", seconds=0.5)), 10),
        ([(1, FAULT), *each_second(out("frame", b"{}"))], 6),
        ([(1, FAULT), (1, event("fault/wait", seconds=600))], 6),
    ],
    ids=["pings", "logs", "polls", "a lasting fault", "answers", "a stream held open"],
)
def test_these_do_not_go_on_earning_it(happenings, expected):
    assert time_up([(0, REQUEST), *happenings]) == pytest.approx(expected, abs=0.5 + (expected > 9))


def test_the_quiet_time_before_the_first_update_is_excused():
    assert time_up([(0, REQUEST)], quiet=3) == 8
    assert time_up([(0, REQUEST), (6, event("resource/update"))], quiet=3) == 11


def test_time_in_which_the_server_stood_still_does_not_count():
    assert time_up([(0, REQUEST)], stall=range(2, 22)) == 25


def test_time_spent_computing_or_without_a_core_does_not_count_but_has_a_limit():
    assert time_up([(0, REQUEST)], busy=lambda now: min(now, 7)) == 12
    assert time_up([(0, REQUEST)], busy=lambda now: now) == 30


@pytest.mark.parametrize(
    ("pause", "stall", "expected"), [(0, 9, False), (0, 11, True), (3, 11, False)]
)
def test_time_for_which_the_server_stood_still_makes_a_client_overdue(pause, stall, expected):
    clock = Clock(5, 0, lambda: 0, ReviewWorkload.progress_in)
    clock.tick(0)
    for kind, fields, data in (REQUEST, FAULT, event("fault/wait", seconds=pause)):
        clock.notice(Record(1, 0, kind, 1, fields, data))
    clock.tick(stall)
    assert (clock.is_up(), clock.is_overdue) == (False, expected)
    clock.notice(Record(2, stall, "event", 1, {"event": "resources/list"}))
    assert not clock.is_overdue
