"""The rule engine: it is fed a trace one record at a time, and checks each message once.

    record -> Decoder -> message -> its Conversation -> CheckedMessage, with its problems

The server, the tap and the viewer each keep an `Engine` and feed it new records. `check` and the
verdicts feed it a whole trace, through `check_trace`.

Most problems are certain as soon as their message arrives, and `feed` returns them. A few are
about a message that has not come, such as notifications/initialized, and a later record can clear
them. `messages` adds those, and the notes, as they stand when it is called. The viewer calls
`take_changes`, which gives the same for only those records that have changed since its last call.

A `Finding` gathers the problems of one rule, for a report.

Where a race or a lost record could explain what happened, the engine reports nothing.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from mcp_sub_server.protocol import headers
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json, RequestId, is_id, member
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.revisions import BY_NAME, Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.rules.checks.http import IN_FLIGHT_SECONDS
from mcp_sub_server.rules.checks.sign_in import SignIns, problems_in_event
from mcp_sub_server.rules.conversation import Conversation, RunState
from mcp_sub_server.rules.decoder import Decoder, decode
from mcp_sub_server.rules.messages import (
    CheckedMessage,
    DecodedMessage,
    HttpExchange,
    Problem,
    Side,
)
from mcp_sub_server.trace.records import Record

# A conversation's key has the number of gaps so far, since a lost record could change anything.
_Key = tuple[int, Hashable]
# For each message, the problems and the notes that are about a message which has not come.
_Lacking = dict[CheckedMessage, list[Problem | str]]


def check_trace(
    records: Sequence[Record], revision: Revision | None = None, answers: str | None = None
) -> list[CheckedMessage]:
    """Each message of either side, and each head of an HTTP request or response, in order."""
    return Engine(revision, answers).feed_all(records).messages()


class Engine:
    """It keeps every message, so whoever feeds it endless traffic has to replace it in time."""

    def __init__(self, revision: Revision | None = None, answers: str | None = None) -> None:
        """`revision` overrides what the messages say.

        `answers` is the method of a result whose request is missing.
        """
        self._decoder = Decoder(heads=True)
        self._run = RunState(revision, answers)
        self._conversations: dict[_Key, Conversation] = {}
        self._sign_ins: dict[int, SignIns] = {}
        self._by_record: dict[int, list[CheckedMessage]] = {}
        # Each conversation with each rule that its messages were seen to break.
        self._broken: set[tuple[Hashable, str]] = set()
        # A log names no senders and may begin anywhere, so its messages wait for `feed_all`.
        self._is_a_log = False
        self._waiting: list[DecodedMessage] = []
        # By wire: the record of the client's last message, and the client's name and session.
        self._last_input: dict[int, int] = {}
        self._names: dict[int, Json] = {}
        # On stdio, a later request may have come by the time that one is refused.
        self._last_request: dict[tuple[int, str], int] = {}
        self._gaps = 0
        self._time = 0.0
        self._client_has_exited = False
        self._has_fault = False
        self._client_reopens_streams = False
        # For `take_changes`: the records and conversations to look at again, and what each
        # conversation lacked last time. The key None is for the rules that span conversations.
        self._changed_records: set[int] = set()
        self._changed_conversations: set[_Key | None] = set()
        self._lacked: dict[_Key | None, _Lacking] = {}

    def feed(self, record: Record) -> list[CheckedMessage]:
        """Return the messages that this record completes, or shows to be at fault."""
        if record.kind == "finding":
            return self._take_finding(record)
        self._note_context(record)
        if record.kind == "event":
            return self._take_event(record)
        closed = self._decoder.exchange(record.wire) if record.kind == "close" else None
        self._waiting += self._decoder.feed(record)
        checked = [] if self._is_a_log else self._check_waiting(read_ahead=False)
        if closed:
            self._forget_if_over(closed)
        return checked

    def feed_all(self, records: Iterable[Record]) -> "Engine":
        """Feed a trace to its end. No more records may follow."""
        for record in records:
            self.feed(record)
        self._waiting += self._decoder.finish()
        self._waiting.sort(key=lambda message: message.record)
        self._check_waiting(read_ahead=True)
        return self

    def messages(self) -> list[CheckedMessage]:
        """All messages so far, in order, with the problems and notes of what has not come."""
        lacking = {key: self._lacking_in(key) for key in (*self._conversations, None)}
        in_order = (self._by_record[number] for number in sorted(self._by_record))
        return [self._as_it_stands(checked, lacking) for group in in_order for checked in group]

    def take_changes(self) -> dict[int, list[CheckedMessage]]:
        """As `messages`, by record, for the records that are new or changed since the last call."""
        numbers, self._changed_records = self._changed_records, set()
        keys, self._changed_conversations = self._changed_conversations, set()
        for key in keys | {None}:
            before, now = self._lacked.pop(key, {}), self._lacking_in(key)
            differing = (each for each in before | now if before.get(each) != now.get(each))
            numbers.update(checked.message.record for checked in differing)
            if now:
                self._lacked[key] = now
            if key and self._awaits_a_message_in_flight(key):
                self._changed_conversations.add(key)
        return {
            number: [self._as_it_stands(each, self._lacked) for each in self._by_record[number]]
            for number in numbers
        }

    def _as_it_stands(
        self, checked: CheckedMessage, lacking: dict[_Key | None, _Lacking]
    ) -> CheckedMessage:
        keys = (checked.message.gaps, checked.message.conversation), None
        if lacks := [each for key in keys for each in lacking.get(key, {}).get(checked, ())]:
            notes = [each for each in lacks if isinstance(each, str)]
            checked = replace(checked, problems=[*checked.problems], notes=checked.notes + notes)
            checked.add(*(each for each in lacks if isinstance(each, Problem)))
        if self._has_fault and self._client_reopens_streams:
            # Such a client may have reconnected before it received `retry`.
            return _without("c.retry", checked)
        return checked

    def as_records(self, messages: Iterable[CheckedMessage]) -> Iterator[Record]:
        """A `finding` record for each problem, with the number and the time of its message."""
        for checked in messages:
            message = checked.message
            for problem in checked.problems:
                fields = {
                    "rule": problem.rule,
                    "level": checked.level(problem),
                    "detail": problem.detail,
                    "revision": checked.revision and checked.revision.name,
                    "client": "",
                    **self._names.get(message.wire, {}),
                    "record": message.record,
                }
                if checked.sender == "server":
                    fields |= {"side": "server", "detail": f"by the server: {problem.detail}"}
                yield Record(message.record, message.time, "finding", message.wire, fields)

    def _check_waiting(self, *, read_ahead: bool) -> list[CheckedMessage]:
        """With `read_ahead`, a conversation sees all its messages before it checks the first."""
        waiting, self._waiting = self._waiting, []
        groups: dict[Conversation, list[DecodedMessage]] = {}
        for message in waiting if read_ahead else ():
            groups.setdefault(self._conversation_of(message), []).append(message)
        for conversation, group in groups.items():
            conversation.overview.add(group)
        done = []
        for message in waiting:
            done.append(checked := self._check(message, read_ahead=read_ahead))
            self._by_record.setdefault(message.record, []).append(checked)
            self._changed_records.add(message.record)
            for problem in checked.problems:
                self._broken.add((message.conversation, problem.rule))
            if checked.sender == "client":
                self._last_input[message.wire] = message.record
                if message.transport == "stdio" and message.is_request and message.id is not None:
                    self._last_request[message.wire, shorten(str(message.id))] = message.record
        return done

    def _check(self, message: DecodedMessage, *, read_ahead: bool) -> CheckedMessage:
        if message.gaps not in self._sign_ins:
            self._sign_ins = {message.gaps: SignIns(self._run.revision)}
        sign_ins = self._sign_ins[message.gaps]
        if message.exchange and message.exchange.sign_in_step:
            return sign_ins.check(message)
        conversation = self._conversation_of(message)
        if not read_ahead:
            conversation.overview.add([message])
        checked = conversation.check(message)
        checked.add(*sign_ins.follow(checked))
        return checked

    def _conversation_of(self, message: DecodedMessage) -> Conversation:
        key = message.gaps, message.conversation
        if key not in self._conversations:
            self._conversations[key] = Conversation(self._run)
        self._changed_conversations.add(key)
        return self._conversations[key]

    def _forget_if_over(self, exchange: HttpExchange) -> None:
        """Each modern HTTP request is a conversation, and most leave nothing to keep."""
        key = self._gaps, exchange.request_record
        was_answered = (exchange.verb, exchange.status) == ("POST", 200)
        if was_answered and not exchange.response_header(headers.SESSION_ID):
            conversation = self._conversations.get(key)
            if conversation and not any(conversation.missing()):
                del self._conversations[key]

    def _lacking_in(self, key: _Key | None) -> _Lacking:
        lacking: _Lacking = {}
        for checked, missing in self._missing_in(key):
            if key is None or isinstance(missing, str) or self._is_settled(checked.message):
                lacking.setdefault(checked, []).append(missing)
        return lacking

    def _missing_in(self, key: _Key | None) -> Iterator[tuple[CheckedMessage, Problem | str]]:
        """After a gap, what is missing may be among the lost records."""
        if key is None and not self._gaps:
            yield from self._run.exchanges.missing()
        elif key and key[0] == self._gaps and key in self._conversations:
            yield from self._conversations[key].missing()

    def _awaits_a_message_in_flight(self, key: _Key) -> bool:
        """Whether time alone can settle a problem, with no more messages in this conversation."""
        return any(
            isinstance(missing, Problem) and not self._is_settled(checked.message)
            for checked, missing in self._missing_in(key)
        )

    def _is_settled(self, message: DecodedMessage) -> bool:
        """Whether all that the client sent before this message has arrived."""
        keeps_order = self._is_a_log or message.transport == STDIO
        is_old = message.time <= self._time - IN_FLIGHT_SECONDS
        return keeps_order or is_old or self._client_has_exited

    def _note_context(self, record: Record) -> None:
        self._time = record.time
        self._is_a_log |= "captured" in record.fields
        if record.kind == "gap":
            self._gaps += 1
            self._changed_conversations.update(self._lacked)
        elif record.kind == "fault":
            self._has_fault = True
        elif record.kind == "exit" and not record.fields.get("ended"):
            self._client_has_exited = True

    def _take_event(self, record: Record) -> list[CheckedMessage]:
        fields = record.fields
        self._client_reopens_streams |= bool(fields.get("reopens"))
        if fields.get("client") and record.wire not in self._names:
            names = {name: fields[name] for name in ("client", "session") if name in fields}
            self._names[record.wire] = names
        if str(fields.get("event")).startswith("oauth/"):
            return self._take_sign_in_event(record)
        if fields.get("event") != "refused" or str(fields.get("rule")) not in RULES:
            return []
        # Only our server knows its schemas, its revisions, and a tool that was never listed.
        number = self._last_request.get((record.wire, str(fields.get("id"))))
        number = number or self._last_input.get(record.wire)
        return self._add_from_record(number, record, str(fields.get("message")))

    def _take_sign_in_event(self, record: Record) -> list[CheckedMessage]:
        """Only our server can tell one token from another. After a fault, a case has to judge."""
        group = self._by_record.get(self._last_input.get(record.wire, 0), [])
        problems = [] if self._has_fault else list(problems_in_event(record.fields))
        if not (group and problems):
            return []
        group[0].add(*problems)
        self._changed_records.add(group[0].message.record)
        return group[:1]

    def _take_finding(self, record: Record) -> list[CheckedMessage]:
        """Checking the messages finds a stored finding again, unless a gap took its evidence.

        A stored finding with no `record` follows its message. The server that wrote it also judged
        by its own settings, which are not in the trace, so it counts even where there is no gap.
        """
        fields, rule = record.fields, str(record.fields.get("rule"))
        if rule not in RULES or "side" in fields or ("record" in fields and not self._gaps):
            return []
        number = fields.get("record", self._last_input.get(record.wire))
        if "record" not in fields and number in self._by_record:
            conversation = self._by_record[number][0].message.conversation
            if (conversation, rule) in self._broken:
                return []
        return self._add_from_record(number, record, str(fields.get("detail")))

    def _add_from_record(self, number: object, record: Record, detail: str) -> list[CheckedMessage]:
        """Give the message in the record `number` the problem that a later `record` names."""
        rule, revision = record.fields["rule"], BY_NAME.get(str(record.fields.get("revision")))
        group = self._by_record.get(number, []) if isinstance(number, int) else []
        # After a fault, what our server meant to send is not what the client got.
        if not group or self._has_fault or (rule == "json.syntax" and group[0].message.unreadable):
            return []
        checked = group[0]
        self._changed_records.add(checked.message.record)
        is_known = any(problem.rule == rule for part in group for problem in part.problems)
        # The server's revision counts, unless the message names one that lacks this rule.
        may_move = checked.assumed or checked.revision in (None, *RULES[rule].revisions)
        if revision and may_move and (self._gaps or not is_known):
            checked.revision, checked.assumed = revision, False
            earlier, checked.problems = checked.problems, []
            checked.add(*earlier)  # those whose rule exists in that revision
        if is_known:
            return []
        checked.add(Problem(rule, "$", "what the rule asks", f"this: {detail}", summary=detail))
        return [checked]


def _without(rule: str, checked: CheckedMessage) -> CheckedMessage:
    kept = [problem for problem in checked.problems if problem.rule != rule]
    return checked if kept == checked.problems else replace(checked, problems=kept)


# Findings

MAX_CITED = 10


@dataclass(frozen=True, slots=True)
class Finding:
    """One rule, however often it was broken. `detail` and `revision` are of the first time."""

    rule: str
    level: str
    detail: str
    count: int
    # The record numbers of the first few messages that broke it.
    records: tuple[int, ...]
    revision: Revision | None = None

    def to_json(self) -> Json:
        return {
            "rule": self.rule,
            "level": self.level,
            "detail": self.detail,
            "count": self.count,
            "records": list(self.records),
            "link": RULES[self.rule].link_in(self.revision) if self.rule in RULES else None,
        }


def findings(records: Sequence[Record], side: Side = "client") -> list[Finding]:
    return findings_in(check_trace(records), side)


def findings_in(messages: Sequence[CheckedMessage], side: Side | None = "client") -> list[Finding]:
    """For a caller that has the result of `check_trace` already. None is an unknown sender."""
    by_rule: dict[tuple[str, str], list[tuple[CheckedMessage, Problem]]] = {}
    for checked in messages:
        for problem in checked.problems if checked.sender == side else ():
            key = problem.rule, checked.level(problem)
            by_rule.setdefault(key, []).append((checked, problem))
    found = []
    for (rule, level), times in by_rule.items():
        first, problem = times[0]
        cited = tuple(dict.fromkeys(checked.message.record for checked, _ in times))[:MAX_CITED]
        found.append(Finding(rule, level, problem.detail, len(times), cited, first.revision))
    return found


def cancels_too_late(records: Sequence[Record]) -> bool:
    """Whether the client cancelled a request that was answered. A race allows it: no finding."""
    answered: set[RequestId | None] = set()
    for message in decode(records):
        named = member(message.value, "params", "requestId")
        if message.sender == "server":
            answered.update([message.id] if message.is_response else [])
        elif message.is_request:
            answered.discard(message.id)
        elif message.method == CANCELLED and is_id(named) and named in answered:
            return True
    return False
