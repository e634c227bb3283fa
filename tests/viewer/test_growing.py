"""A trace that is read as it grows gives what it gives when it is read whole."""

import pytest

from mcp_sub_server.rules.engine import Engine
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.trace.records import Record
from mcp_sub_server.web.viewer import clients, reading
from tests.viewer.support import Session, acknowledged, listen, modern_request, piped, post, tagged


def read_in_steps(records, size):
    """Merges the answers as the page does."""
    engine, growing, rows, summaries, after = Engine(), reading.TraceReading(), {}, {}, None
    for start in range(0, len(records), size):
        new = records[start : start + size]
        for record in new:
            engine.feed(record)
        growing.add(new, engine.take_changes())
        answer = growing.since(after)
        rows |= {row["record"]["n"]: row for row in answer["rows"]}
        summaries |= {client["id"]: client for client in answer["clients"]}
        after = answer["last"]
    merged = {"rows": list(rows.values()), "clients": by_id(summaries.values()), "whole": True}
    return answer | merged, answer


def by_id(summaries):
    return sorted(summaries, key=lambda client: client["id"])


@pytest.mark.parametrize("size", [1, 7])
def test_a_real_trace_reads_the_same_in_steps_and_the_last_step_is_small(run, size):
    session = Session(run.url)
    session.ask("resources/subscribe", uri=URI)
    session.ask("resources/read", uri=5)
    session.ask("resources/list", {"MCP-Protocol-Version": "2025-06-18"})
    post(run.url, b"{")
    run.expire_sessions()
    session.ask("ping")
    Session(run.url).ask("resources/read", uri=URI)
    records = [Record.from_json(line) for line in run.trace()]
    whole = reading.read(records)
    merged, last = read_in_steps(records, size)
    assert merged == whole | {"clients": by_id(whole["clients"])}
    assert [client["name"] for client in whole["clients"]] == ["legacy"]
    assert len(last["rows"]) <= size + 1  # a request loses its note when it is answered


def test_two_ways_to_break_one_rule_are_two_findings(run):
    session = Session(run.url)
    for params in ({"uri": 5}, {}, {"uri": 5}):
        session.ask("resources/read", **params)
    found = reading.read([Record.from_json(line) for line in run.trace()])["findings"]
    assert [(each["rule"], each["count"]) for each in found] == [
        ("rpc.schema", 2),
        ("rpc.schema", 1),
    ]


def test_a_checklist_keeps_its_steps_when_their_records_leave_its_window():
    events = [{"event": "resources/subscribe", "uri": URI}]
    events += [{"event": "resources/read", "uri": URI, "version": 1}]
    events += [{"event": "tools/list"}] * 3 * clients.WINDOW
    checklist = clients.Checklist(1)
    for record in piped(*(("event", fields) for fields in events)):
        checklist.add(record, None)
    assert [step["records"] for step in checklist.to_json()["steps"]] == [[1], [], [2], [1], [], []]


def read(request_id, text):
    result = {"contents": [{"uri": URI, "text": text}]}
    return [
        ("in", modern_request("piped", "resources/read", {"uri": URI}, request_id)),
        ("out", {"jsonrpc": "2.0", "id": request_id, "result": result}),
    ]


ASKED = [("in", listen(1))]
OPEN = [*ASKED, ("out", acknowledged(1))]
UPDATE = ("out", tagged(1, uri=URI))
WORKED = [*OPEN, *read(2, "old"), UPDATE, *read(3, "new")]
ENDED = ("out", {"jsonrpc": "2.0", "id": 1, "result": {"resultType": "complete"}})
REFUSED = ("out", {"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "no"}})


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (WORKED, None),
        (ASKED, (2, "missing")),
        ([*ASKED, REFUSED], (2, "failed")),
        ([*WORKED, ENDED], (3, "failed")),
        ([*WORKED, ENDED, ("in", listen(4)), ("out", acknowledged(4))], None),
        (OPEN, (4, "missing")),
        ([*OPEN, ("out", tagged(1, uri=f"{URI}2"))], (4, "missing")),
        ([*OPEN, ("out", tagged(9, uri=URI))], (4, "failed")),
        ([*OPEN, *read(2, "old"), *read(3, "new")], (4, "failed")),
        ([*WORKED, *read(4, "newer")], (4, "failed")),
        ([*read(2, "old"), *OPEN, *read(3, "new")], (4, "missing")),
        ([*OPEN, *read(2, "old"), UPDATE], (5, "missing")),
        ([*WORKED, UPDATE], (5, "missing")),
        ([*OPEN, *read(2, "old"), UPDATE, *read(3, "old")], (6, "failed")),
        ([*OPEN, UPDATE, *read(2, "new")], (6, "unknown")),
        # The second read overtook the update.
        ([*OPEN, *read(2, "old"), *read(3, "new"), UPDATE, *read(4, "new")], (6, "unknown")),
    ],
)
def test_the_first_step_of_a_subscription_that_is_not_reached(entries, expected):
    [client] = reading.read(piped(*entries))["clients"]
    [subscription] = client["subscriptions"]
    states = enumerate((step["state"] for step in subscription["steps"]), 1)
    assert next((step for step in states if step[1] != "reached"), None) == expected


def test_a_legacy_subscription_needs_a_stream_and_ends_with_its_session(run):
    def stream_step():
        [client] = reading.read([Record.from_json(line) for line in run.trace()])["clients"]
        return client["subscriptions"][0]["steps"][2]["evidence"]

    Session(run.url).ask("resources/subscribe", uri=URI)
    assert stream_step() == "the client has opened no GET stream"
    run.expire_sessions()
    assert stream_step() == "the server ended the session"
