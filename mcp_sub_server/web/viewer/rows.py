"""Records as rows of a sequence: what each one is, what it belongs to, and how it was judged."""

from collections.abc import Sequence

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules import report
from mcp_sub_server.rules.messages import CheckedMessage
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import redact_value
from mcp_sub_server.web.viewer import labels
from mcp_sub_server.web.viewer.streams import RecordLinks

_SENDERS = {"request": "client", "in": "client", "out": "server"}
# For one record, which may be a batch of thousands.
MAX_CHECKS = 50


def rows(
    records: Sequence[Record], checks: Sequence[CheckedMessage], after: int, *, of_our_server: bool
) -> list[Json]:
    """A row for each record beyond `after`. The earlier ones are needed to make sense of them."""
    checked_at: dict[int, list[CheckedMessage]] = {}
    for checked in checks:
        checked_at.setdefault(checked.message.record, []).append(checked)
    links = RecordLinks(raw_is_injected=of_our_server)
    found = []
    for record in records:
        its_messages = checked_at.get(record.n, [])
        its_ties = links.of(record, its_messages)
        if record.n > after:
            found.append(_row(record, its_messages, its_ties))
    return found


def _row(record: Record, checks: list[CheckedMessage], links: Json) -> Json:
    sender = record.fields.get("by") if record.kind == "close" else _SENDERS.get(record.kind)
    shown_record = record.to_json()
    row: Json = {"from": sender, **links}
    messages = [checked for checked in checks if not checked.message.head_only]
    if messages:
        label = labels.of_messages(messages)
        row |= _of_messages(messages)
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
        row["checks"] = [report.message_as_json(checked) for checked in shown[:MAX_CHECKS]]
    # A response's head may be all there is to see of a fault or of a broken rule.
    if shown or (links.get("injected") and links.get("status") != 200):
        label = label._replace(minor=False)
    return {"record": shown_record, **redact_value(row | label._asdict())}


def _of_messages(checks: list[CheckedMessage]) -> Json:
    messages = [checked.message for checked in checks]
    texts = [
        message.data
        for message in messages
        if not message.has_no_value and not message.index_in_batch
    ]
    row: Json = {
        "from": checks[0].sender,
        # The sender's own text, since its spelling of numbers and any repeated member matter.
        "json": [text.decode("utf-8-sig", "replace") for text in texts[:MAX_CHECKS]],
        "answers": sorted({checked.request.record for checked in checks if checked.request}),
    }
    first = messages[0]
    if len(messages) == 1 and isinstance(first.value, dict) and "id" in first.value:
        row["id"] = show(first.value["id"])
    return row
