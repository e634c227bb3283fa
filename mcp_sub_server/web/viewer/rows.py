"""Records as rows of a sequence: what each one is, what it belongs to, and how it was judged."""

from collections.abc import Sequence

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules import report
from mcp_sub_server.rules.clients import TracedClient
from mcp_sub_server.rules.messages import CheckedMessage
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import redact_value
from mcp_sub_server.web.viewer import labels

_SENDERS = {"request": "client", "in": "client", "out": "server"}
# For one record, which may be a batch of thousands.
MAX_CHECKS = 50


def row(
    record: Record, checks: Sequence[CheckedMessage], links: Json, client: TracedClient | None
) -> Json:
    sender = record.fields.get("by") if record.kind == "close" else _SENDERS.get(record.kind)
    if "by_tap" in links and sender == "server":
        sender = "tap"
    shown_record = record.to_json()
    described: Json = {"from": sender, "client": client and client.first, **links}
    messages = [checked for checked in checks if not checked.message.head_only]
    if messages:
        label = labels.of_messages(messages)
        described |= _of_messages(messages)
    else:
        step = labels.of_sign_in(checks[-1].message) if checks else None
        label = step or labels.of_record(record)
    # An HTTP head is no message, so it is listed only if it breaks a rule.
    if shown := [
        checked
        for checked in checks
        if checked.problems or checked.notes or not checked.message.head_only
    ]:
        shown.sort(key=lambda checked: not checked.problems)
        described["checks"] = [report.message_as_json(checked) for checked in shown[:MAX_CHECKS]]
    # A response's head may be all there is to see of a fault or of a broken rule.
    if shown or (links.get("injected") and links.get("status") != 200):
        label = label._replace(minor=False)
    if sender == "tap":  # the event before these bytes has said it all
        label = label._replace(minor=True)
    return {"record": shown_record, **redact_value(described | label._asdict())}


def _of_messages(checks: list[CheckedMessage]) -> Json:
    messages = [checked.message for checked in checks]
    texts = [
        message.data
        for message in messages
        if not message.has_no_value and not message.index_in_batch
    ]
    described: Json = {
        "from": checks[0].sender,
        # The sender's own text, since its spelling of numbers and any repeated member matter.
        "json": [text.decode("utf-8-sig", "replace") for text in texts[:MAX_CHECKS]],
        "answers": sorted(
            {checked.request.message.record for checked in checks if checked.request}
        ),
    }
    first = messages[0]
    if len(messages) == 1 and isinstance(first.value, dict) and "id" in first.value:
        described["id"] = show(first.value["id"])
    return described
