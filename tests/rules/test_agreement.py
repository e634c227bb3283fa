"""Clients that break rules, against the real server: all that name a broken rule name the same.

tests/faults/test_reference_client.py holds the same over the traces of every case.
"""

import json

import pytest

from mcp_sub_server.rules.engine import findings
from mcp_sub_server.trace.records import Record
from tests.rules.agreement import disagreement
from tests.support.wire import MCP, MODERN, REVIEW, broken_rules, connect, notification

LEGACY = "2025-06-18"


def listing(headers=(), **params):
    return lambda client: client.post(client.request("resources/list", params or None), headers)


def posting(body):
    return lambda client: client.post(body)


def with_meta(**changes):
    def send(client):
        request = client.request("resources/list")
        fields = request["params"]["_meta"] | changes
        request["params"]["_meta"] = {key: it for key, it in fields.items() if it is not None}
        return client.post(request)

    return send


def with_a_bom(client):
    return client.post(json.dumps(client.request("ping")).encode("utf-8-sig"))


def reading_a_number_with_no_session(client):
    return client.post(client.request("resources/read", {"uri": 5}), {"Mcp-Session-Id": None})


# The revision, what the client does, and the rules that this breaks.
SLIPS = [
    (MODERN, listing({"Mcp-Method": "tools/list"}), {"c.headers"}),
    (MODERN, listing({"MCP-Protocol-Version": None}), {"c.version-header"}),
    (MODERN, with_meta(**{"1.bad/key": 1}), {"meta.keys"}),
    (MODERN, with_meta(traceparent="x"), {"c.trace-context"}),
    (MODERN, with_meta(**{f"{MCP}clientCapabilities": None}), {"c.meta"}),
    (MODERN, with_meta(**{f"{MCP}clientInfo": None}), {"c.client-info"}),
    (MODERN, posting({"jsonrpc": "2.0", "id": 1, "result": {}}), {"c.body"}),
    (LEGACY, listing({"Accept": "application/json"}), {"c.accept"}),
    (LEGACY, lambda client: client.send("GET", None, {"Accept": "text/html"}), {"c.accept"}),
    (LEGACY, listing({"Content-Type": "text/plain"}), {"c.content-type"}),
    (LEGACY, listing({"Mcp-Session-Id": None}), {"c.session"}),
    (LEGACY, listing({"MCP-Protocol-Version": "2025-03-26"}), {"c.version-agreed"}),
    (LEGACY, listing(cursor="made up"), {"c.cursor"}),
    (LEGACY, reading_a_number_with_no_session, {"c.session", "rpc.schema"}),
    (LEGACY, lambda client: client.post(client.request("ping", id=1)), {"c.id"}),
    (LEGACY, lambda client: client.post(client.request("ping") | {"id": None}), {"c.id"}),
    (LEGACY, lambda client: client.post([client.request("ping")]), {"c.body"}),
    (LEGACY, lambda client: client.post(client.request("prompts/list")), {"c.caps"}),
    (LEGACY, posting(notification("notifications/cancelled", requestId=1)), {"c.init-first"}),
    (LEGACY, posting({"jsonrpc": "2.0", "id": 9, "result": {}}), {"rpc.reply"}),
    (LEGACY, posting(b"{"), {"json.syntax"}),
    (LEGACY, with_a_bom, {"json.syntax"}),
    (LEGACY, posting(b'{"jsonrpc":"2.0","method":"a","params":{"b":1e400}}'), set()),
]


@pytest.mark.parametrize(("revision", "slip", "rules"), SLIPS, ids=range(len(SLIPS)))
def test_the_server_the_viewer_and_check_name_the_same_rules(review, revision, slip, rules):
    client = connect(review, revision)
    client.read(REVIEW)
    assert slip(client).status
    records = [Record.from_json(it) for it in review.trace()]
    assert set(broken_rules(review)) == rules
    assert disagreement(records) is None
    # The bytes alone show them.
    from_bytes = findings([it for it in records if it.kind in ("request", "out", "close")])
    assert {finding.rule for finding in from_bytes} == rules
    assert {it.fields["rule"] for it in records if it.kind == "finding"} == rules
