import orjson
import pytest

from mcp_sub_server.probe.levels import assess, assess_each
from mcp_sub_server.trace.records import Record
from tests.viewer.support import modern_request

URI = "test://review/status"


def event(name, /, **fields):
    return "event", {"event": name, **fields}, b""


HELLO = event("initialize")
START = event("probe/start", marker="m4rk")
SUBSCRIBE = event("resources/subscribe", uri=URI)
OLD = event("resources/read", uri=URI, version=1)
NEW = event("resources/read", uri=URI, version=2)
UPDATE = "out", {"method": "notifications/resources/updated", "uri": URI}, b""
SHOWN = "output", {"stream": "stdout"}, b"marker: m4rk"
MODEL = event("model/request", has_marker=True)
ENDED = event("subscriptions/end", how="result")
HUNG_UP = event("subscriptions/end", how="client")
FOLLOWED = {0: SUBSCRIBE, 3: UPDATE, 3.01: NEW}


def trace(timeline):
    timeline = {-2: START, -1: HELLO} | timeline
    return [
        Record(n, time, kind, 0, fields, data)
        for n, (time, (kind, fields, data)) in enumerate(sorted(timeline.items()), 1)
    ]


def second_trial(followed):
    return event("probe/second-trial", followed=followed)


@pytest.mark.parametrize(
    ("timeline", "level"),
    [
        (FOLLOWED, 6),
        (FOLLOWED | {0.01: OLD, 0.02: OLD}, 6),
        (FOLLOWED | {3.001: UPDATE}, 6),
        (FOLLOWED | {20: NEW}, 6),
        (FOLLOWED | {4: SHOWN}, 7),
        (FOLLOWED | {4: MODEL}, 7),
        # A read after the server has ended the stream is no poll.
        (FOLLOWED | {0.01: OLD, 1.4: ENDED, 1.49: SUBSCRIBE, 1.5: OLD}, 6),
        (FOLLOWED | {0.01: OLD, 4: ENDED, 6.01: NEW}, 6),
        (FOLLOWED | {0.01: OLD, 1.4: HUNG_UP, 1.49: SUBSCRIBE, 1.5: OLD}, 5),
        (FOLLOWED | {0.01: OLD, 0.5: ENDED, 1: OLD, 2: OLD}, 5),
        # The text came by the script, or by the tool before the read.
        (FOLLOWED | {4: event("model/reread"), 5: MODEL, 6: SHOWN}, 6),
        (FOLLOWED | {3.005: SHOWN}, 6),
        (FOLLOWED | {3.005: event("model/reread")}, 5),
        (FOLLOWED | {3.01: event("tools/read", uri=URI, version=2)}, 5),
        (FOLLOWED | {3.01: OLD}, 5),
        # Timers that happen to fire just after the update.
        (FOLLOWED | {1: OLD, 2: OLD}, 5),
        (FOLLOWED | {0.01: OLD, 6.01: NEW}, 5),
        (FOLLOWED | {0.5: OLD, 0.9: SUBSCRIBE, 1.7: OLD, 1.8: SUBSCRIBE}, 5),
        (FOLLOWED | {2.99: OLD}, 5),
        (FOLLOWED | {9: second_trial(False)}, 5),
        ({0: SUBSCRIBE, 3: UPDATE, 4: NEW, 5: SHOWN}, 5),
        ({0: SUBSCRIBE, 3: UPDATE, 4: NEW, 9: second_trial(True)}, 6),
        # 5 and up need 4.
        (FOLLOWED | {0: OLD, 4: SHOWN}, 3),
        (FOLLOWED | {0: event("subscriptions/listen", uris=[])}, 1),
        (FOLLOWED | {0: event("resources/subscribe", uri=URI + "2")}, 1),
        (FOLLOWED | {0: event("subscriptions/listen", uris=["test://review"])}, 6),
        ({0: UPDATE, 1: SUBSCRIBE, 2: NEW}, 4),
        ({-1: event("refused", message="no")}, 0),
    ],
)
def test_the_level_of_a_timeline(timeline, level):
    assert assess(trace(timeline)).level == level


def test_a_step_cites_its_records():
    step = assess(trace(FOLLOWED)).steps[5]
    assert (step.evidence, step.records) == ("10 ms later, after 3.0 s with no read", (4, 5))


def test_a_clients_name_forges_no_line():
    name = "\x1b[2J\n[resources/subscribe] uri=x"
    lines = assess(trace({0: event("client", name=name, version="1", revision="r")})).lines()
    assert lines[0] == r"client: \x1b[2J\n[resources/subscribe]\x20uri=x 1, revision r"


def exchanges(*timeline):
    """Each entry is a time, a wire, and what happens on it. A wire's first has its request's id."""
    entries = []
    for time, wire, (kind, fields, _), *request_id in timeline:
        if request_id:
            body = orjson.dumps(modern_request("a", fields["event"], {}, *request_id))
            head = {"verb": "POST", "target": "/mcp", "headers": []}
            entries.append((time, "request", wire, head, body))
        entries.append((time, kind, wire, fields))
    return [Record(n, *entry) for n, entry in enumerate(entries, 1)]


LISTEN = event("subscriptions/listen", uris=[URI])
DISCOVER = event("server/discover")
CLIENT_CLOSES = "close", {"by": "client", "how": "disconnect"}, b""
SERVER_CLOSES = "close", {"by": "server", "how": "end"}, b""
WORKED = [(0, 1, LISTEN, 1), (3, 1, UPDATE), (3.01, 2, NEW, 2)]


@pytest.mark.parametrize(
    ("timeline", "levels"),
    [
        ([*WORKED, (3.1, 1, CLIENT_CLOSES), (3.2, 3, LISTEN, 1), (6, 3, UPDATE)], [5, 6]),
        ([*WORKED, (4, 1, SERVER_CLOSES), (4.1, 3, DISCOVER, 1)], [1, 6]),
        ([*WORKED, (4, 1, SERVER_CLOSES), (4, 0, event("run/reset")), (4.1, 3, LISTEN, 3)], [4, 6]),
        ([(0, 1, LISTEN, "x"), (1, 1, CLIENT_CLOSES), (5, 2, OLD, "y")], [3, 4]),
        # A second process, beside the first.
        ([*WORKED, (9, 3, DISCOVER, 1)], [1, 6]),
        # The same client goes on.
        ([(0, 1, DISCOVER, 1), (0, 0, event("review/restart")), (0.1, 2, LISTEN, 2)], [4]),
        ([*WORKED, (4, 1, SERVER_CLOSES), (9, 3, LISTEN, 3)], [6]),
        ([*WORKED, (9, 3, DISCOVER, 3)], [6]),
        ([(0, 1, LISTEN, "x"), (3, 1, UPDATE), (3, 1, CLIENT_CLOSES), (3.01, 2, NEW, "y")], [6]),
    ],
)
def test_a_modern_client_that_starts_again_is_judged_again(timeline, levels):
    assert [it.level for it in assess_each(exchanges(*timeline))] == levels


def test_a_summary_gives_no_level_where_a_read_may_be_of_either_of_two_clients():
    records = exchanges((0, 1, LISTEN, 1), (0, 2, LISTEN, 1), (3, 1, UPDATE), (3.01, 3, NEW, 2))
    doubt = "no level: #6 may be from another client of this name"
    assert [each.lines()[1:] for each in assess_each(records)] == [[doubt], [doubt]]


@pytest.mark.parametrize(("second_read", "are_judged"), [(3.02, True), (4, False)])
def test_two_clients_that_each_read_at_the_same_moment_are_both_judged(second_read, are_judged):
    updates = [(0, 1, LISTEN, 1), (0, 2, LISTEN, 1), (3, 1, UPDATE), (3, 2, UPDATE)]
    records = exchanges(*updates, (3.01, 3, NEW, 2), (second_read, 4, NEW, 2))
    judged = [each.level for each in assess_each(records) if not each.ambiguous_at]
    assert judged == ([6, 6] if are_judged else [])


def test_a_summary_says_when_its_findings_cover_only_a_part():
    records = trace({n / 1000: OLD for n in range(4000)})
    note = "note: findings cover only its first 4,000 records"
    assert note in assess(records, in_summary=True).lines()
    assert note not in assess(records).lines()
