"""Findings: said only where they are certain, and gathered by rule."""

import pytest

from mcp_sub_server.protocol.jsonrpc import notification, request, result
from mcp_sub_server.rules.findings import cancels_too_late, findings
from tests.rules.frames import handshake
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


def test_what_our_server_recorded_counts_unless_a_case_changed_what_it_sent():
    trace = posts(INITIALIZED, WORK)
    trace.add("finding", trace.records[-1].wire, rule="c.caps", level="MUST", detail="said")
    assert [(it.rule, it.detail) for it in findings(trace.records)] == [("c.caps", "said")]
    assert broken(trace.add("fault", case="any")) == []


def test_a_late_cancellation_is_noticed_but_is_no_finding():
    late = posts(INITIALIZED, WORK, cancel(1)).exit()
    assert cancels_too_late(late.records)
    assert broken(late) == []
    assert not cancels_too_late(Trace().stdin(WORK, cancel(1)).stdout(result(1, {})).records)
