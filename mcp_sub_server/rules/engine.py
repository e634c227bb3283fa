"""The rule engine: from the records of one run to its messages, each with its problems.

`check`, the viewer, findings, verdicts and `audit` all start from `check_trace`.
"""

from bisect import bisect
from collections.abc import Hashable, Iterator, Sequence

from mcp_sub_server.protocol.revisions import BY_NAME, Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.checks.exchanges import IN_FLIGHT_SECONDS
from mcp_sub_server.rules.conversation import Conversation, RunState
from mcp_sub_server.rules.decode.decoder import decode
from mcp_sub_server.rules.decode.messages import DecodedMessage
from mcp_sub_server.rules.model import Problem
from mcp_sub_server.rules.overview import Overview
from mcp_sub_server.trace.records import Record


def check_trace(
    records: Sequence[Record], revision: Revision | None = None, answers: str | None = None
) -> list[CheckedMessage]:
    """Each message of either side, and each head of an HTTP request or response, in order.

    `revision` overrides what the messages say. `answers` is the method of a result whose request
    is missing. Where the evidence is incomplete or could be a race, no problem is given.
    """
    messages = decode(records, heads=True)
    run = RunState()
    conversations = {
        key: Conversation(Overview.of(group), run, revision, answers)
        for key, group in _by_conversation(messages).items()
    }
    found = [conversations[it.gaps, it.conversation].feed(it) for it in messages]
    settled_until = _settled_until(records)
    last_gap = max((record.n for record in records if record.kind == "gap"), default=0)
    for conversation in conversations.values():
        for checked, problem in conversation.finish():
            message = checked.message
            # A pipe keeps its order, so nothing that should have come first is still on its way.
            is_settled = message.time <= settled_until or message.transport == "stdio"
            if is_settled and message.record > last_gap:
                checked.add(problem)
    if not last_gap:
        run.exchanges.finish()
    if any(record.kind == "fault" for record in records):
        _allow_habitual_reopening(records, found)
    else:
        _add_recorded_findings(records, found)
    return found


def _by_conversation(messages: list[DecodedMessage]) -> dict[Hashable, list[DecodedMessage]]:
    """After a gap a conversation starts afresh, since a lost record could have changed anything."""
    groups: dict[Hashable, list[DecodedMessage]] = {}
    for message in messages:
        groups.setdefault((message.gaps, message.conversation), []).append(message)
    return groups


def _settled_until(records: Sequence[Record]) -> float:
    """The time up to which all that the client sent is known to have arrived."""
    for record in records:
        exited_by_itself = record.kind == "exit" and not record.fields.get("ended")
        if exited_by_itself or "captured" in record.fields:
            return float("inf")
    return records[-1].time - IN_FLIGHT_SECONDS if records else 0


def _allow_habitual_reopening(records: Sequence[Record], found: list[CheckedMessage]) -> None:
    """A client that reopens its streams on its own may do so before it receives `retry`."""
    if any(record.kind == "event" and record.fields.get("reopens") for record in records):
        for checked in found:
            checked.problems = [it for it in checked.problems if it.rule != "c.retry"]


def _add_recorded_findings(records: Sequence[Record], found: list[CheckedMessage]) -> None:
    """Our server calls the same functions, and knows more: what a gap hid, and unlisted tools.

    In a run with a case, though, it judges by what it meant to send, not by what the client got.
    """
    known = {(it.message.conversation, problem.rule) for it in found for problem in it.problems}
    for record, checked in _recorded_findings(records, found):
        rule, detail = record.fields["rule"], str(record.fields.get("detail"))
        revision = BY_NAME.get(str(record.fields.get("revision")))
        beyond_our_limits = rule == "json.syntax" and checked.message.unreadable
        if (checked.message.conversation, rule) in known or beyond_our_limits:
            continue
        if checked.revision is None or checked.assumed:
            checked.revision, checked.assumed = revision, False
            kept, checked.problems = checked.problems, []
            checked.add(*kept)
        checked.add(Problem(rule, "$", "what the rule asks", f"this: {detail}", summary=detail))


def _recorded_findings(
    records: Sequence[Record], found: list[CheckedMessage]
) -> Iterator[tuple[Record, CheckedMessage]]:
    """Each with the client's last message before it on its wire."""
    by_wire: dict[int, list[CheckedMessage]] = {}
    for checked in found:
        if checked.sender == "client":
            by_wire.setdefault(checked.message.wire, []).append(checked)
    for record in records:
        if record.kind == "finding" and str(record.fields.get("rule")) in RULES:
            sent = by_wire.get(record.wire, [])
            if count := bisect(sent, record.n, key=lambda it: it.message.record):
                yield record, sent[count - 1]
