"""Findings: said only where they are certain, and gathered by rule."""

import pytest

from mcp_sub_server.protocol.jsonrpc import notification, request, result
from mcp_sub_server.rules.engine import Engine, cancels_too_late, findings, findings_in
from tests.rules.frames import ask, failure, handshake
from tests.rules.traces import IN_SESSION, Trace, broken, session

HELLO, WELCOME, INITIALIZED = handshake()
WORK = request(1, "tools/list")


def cancel(request_id):
    return notification("notifications/cancelled", {"requestId": request_id})


def posts(*messages):
    trace = session(initialized=False)
    for message in messages:
        is_request = isinstance(message, dict) and "id" in message
        trace.post(message, result(1, {"tools": []}) if is_request else None, IN_SESSION)
    return trace


@pytest.mark.rule("c.initialized", "c.cancel")
@pytest.mark.parametrize(
    ("trace", "rules"),
    [
        (posts(WORK).exit(), ["c.initialized"]),
        (posts(WORK).wait(3).exit("stopped"), ["c.initialized"]),
        (posts(WORK, INITIALIZED, cancel("1")).exit(), ["c.cancel"]),
        (Trace().stdin(HELLO).stdout(WELCOME).stdin(WORK), ["c.initialized"]),
        # Each of these could be a race, or has lost its evidence.
        (posts(WORK, INITIALIZED).exit(), []),
        (posts(WORK).exit("stopped"), []),
        (posts().post(request(1, "ping"), result(1, {}), IN_SESSION).exit(), []),
        (posts(INITIALIZED, cancel(1.0), WORK).exit(), []),
        (posts(WORK, INITIALIZED, cancel(9)).exit("stopped"), []),
        (posts(WORK, b'{"cut', cancel(9)).exit(), ["json.syntax"]),
        (posts().add("gap", dropped=1).post(cancel(9), None, IN_SESSION).exit(), []),
        (posts(WORK).add("gap", dropped=1).exit(), []),
    ],
    ids=range(12),
)
def test_only_what_is_certain_is_found(trace, rules):
    assert broken(trace) == rules


def test_a_rule_is_reported_once_with_a_count():
    (finding,) = findings(posts(INITIALIZED, *map(cancel, range(1, 13))).exit().records)
    assert (finding.detail, finding.count) == ("1 is the id of no request", 12)
    assert len(finding.records) == 10


def test_a_findings_link_is_to_its_own_revision():
    trace = Trace().stdin(HELLO).stdout(handshake("2025-06-18")[1]).stdin(INITIALIZED)
    (finding,) = findings(trace.stdin(request(1, "resources/read", {"uri": 5})).records)
    assert finding.to_json()["link"].endswith("/2025-06-18/basic#schema")


def test_each_side_has_its_own_findings():
    trace = (
        Trace().stdin(HELLO).stdout(WELCOME).stdin(INITIALIZED, WORK, WORK).stdout(result(1, {}))
    )
    assert (broken(trace), broken(trace, "server")) == (["c.id"], ["rpc.schema"])


def test_a_finding_record_counts_only_where_a_gap_has_taken_its_evidence():
    def with_a_record(trace):
        number = len(trace.records) + 1
        wire = trace.post(WORK, result(1, {"tools": []}), IN_SESSION).records[-1].wire
        return trace.add("finding", wire, rule="c.id", detail="said", record=number)

    [finding] = findings(with_a_record(Trace().add("gap", dropped=9)).records)
    assert (finding.rule, finding.detail) == ("c.id", "said")
    assert broken(with_a_record(session())) == []
    assert broken(with_a_record(Trace().add("gap", dropped=9).add("fault", case="any"))) == []


def test_a_stored_finding_that_names_no_record_is_of_the_message_before_it():
    trace = posts(INITIALIZED, WORK)
    trace.add("finding", trace.records[-1].wire, rule="c.caps", level="MUST", detail="said")
    [finding] = findings(trace.records)
    assert (finding.rule, finding.detail, finding.records) == ("c.caps", "said", (8,))


def test_a_session_that_begins_after_a_gap_is_checked_in_full():
    trace = Trace().add("gap", dropped=9).stdin(HELLO).stdout(WELCOME)
    assert broken(trace.stdin(INITIALIZED, WORK, WORK)) == ["c.id"]


def test_a_later_record_clears_what_was_missing():
    trace, engine = Trace().stdin(HELLO).stdout(WELCOME).stdin(WORK, INITIALIZED), Engine()
    after_each = []
    for record in trace.records:
        engine.feed(record)
        after_each.append([finding.rule for finding in findings_in(engine.messages())])
    assert after_each == [[], [], ["c.initialized"], []]


def test_a_ping_between_a_modern_probe_and_initialize_is_legacy():
    trace = Trace().stdin(ask(9, "server/discover")).stdout(failure(9, -32601))
    assert broken(trace.stdin(request(8, "ping"), HELLO)) == []


def test_a_late_cancellation_is_noticed_but_is_no_finding():
    late = posts(INITIALIZED, WORK, cancel(1)).exit()
    assert cancels_too_late(late.records)
    assert broken(late) == []
    assert not cancels_too_late(Trace().stdin(WORK, cancel(1)).stdout(result(1, {})).records)
