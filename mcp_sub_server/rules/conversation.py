"""Checks the messages of one conversation: a session, a pair of pipes, or else one HTTP exchange.

Each message goes through the same steps. A response is paired with its request. The message's
revision is chosen. The schema and the rules of a single message are applied. Then each of the
classes in `checks/` notes what the message does, and says which of its rules that breaks.
"""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mcp_sub_server.protocol import era, headers, meta, revisions
from mcp_sub_server.protocol.jsonrpc import Json, RequestId, member
from mcp_sub_server.protocol.methods import LISTEN
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.rules.checks.http import Exchanges
from mcp_sub_server.rules.checks.inputs import InputRetries
from mcp_sub_server.rules.checks.listen import Listens
from mcp_sub_server.rules.checks.lists import Cursors, ListedTools
from mcp_sub_server.rules.checks.message import (
    BYTE_ORDER_MARK,
    check_batch,
    check_message,
    sender_of,
    syntax_problem,
)
from mcp_sub_server.rules.checks.requests import Requests
from mcp_sub_server.rules.checks.session import SessionRules
from mcp_sub_server.rules.messages import (
    OTHER_SIDE,
    SIDES,
    CheckedMessage,
    DecodedMessage,
    Problem,
    Side,
)
from mcp_sub_server.rules.overview import Overview

# These rules are broken by the absence of an earlier message: one of the sender's own, or one of
# its peer's. If such a message could not be read, they are not reported.
_RESTS_ON_OWN_MESSAGES = ("c.init-first", "c.initialized", "c.cancel", "c.roots-changed")
_RESTS_ON_PEERS_MESSAGES = (
    "rpc.reply",
    "progress.order",
    "listen.tag",
    "res.updated",
    "log.opt-in",
    "cancel.listen-only",
    "c.cursor",
    "c.input-state",
    "c.input-scope",
)


_ANY_LEGACY = revisions.LEGACY[::-1]
_BATCHING = tuple(revision for revision in revisions.ALL if revision.batches)


class _Choice(NamedTuple):
    # The message's possible revisions, the likeliest first. Empty if it names an unknown one.
    candidates: tuple[Revision, ...]
    named: Any = None


@dataclass(slots=True)
class RunState:
    """What the conversations of one trace share."""

    # The user's --revision and --answers: see `Engine`.
    revision: Revision | None
    answers: str | None
    exchanges: Exchanges = field(default_factory=Exchanges)
    input_retries: InputRetries = field(default_factory=InputRetries)
    tools: ListedTools = field(default_factory=ListedTools)
    cursors: Cursors = field(default_factory=Cursors)
    client_ids: set[RequestId] = field(default_factory=set)
    # The sides that sent a message, outside any session, which we could not read.
    unread: set[Side] = field(default_factory=set)


class Conversation:
    def __init__(self, run: RunState) -> None:
        self.overview = overview = Overview()
        self._run = run
        self._requests = Requests(overview, run.client_ids)
        self._session = SessionRules(overview)
        self._listens = Listens(overview)
        self._tools, self._cursors, self._unread = run.tools, run.cursors, run.unread

    def check(self, message: DecodedMessage) -> CheckedMessage:
        """The message must have been added to the overview."""
        if self.overview.has_initialize and self._tools is self._run.tools:  # a session has its own
            self._tools, self._cursors, self._unread = ListedTools(), Cursors(), set()
        checked = CheckedMessage(message, message.sender or self.overview.only_side)
        if message.has_no_value:
            self._check_bytes(checked)
        else:
            checked.request = self._requests.answered_by(checked)
            self._check_value(checked)
            self._check_in_context(checked)
            self._place_in_batch(checked)
        checked.add(*self._run.exchanges.check(checked, self._session, self._tools))
        return checked

    def missing(self) -> Iterator[tuple[CheckedMessage, Problem | str]]:
        """The notes and the problems that are about a message which has not come so far."""
        if self.overview.shows_responses:
            yield from self._requests.notes()
            if "server" not in self._unread:
                yield from self._listens.notes()
                yield from self._session.notes()
        for checked, problem in (*self._session.missing(), *self._requests.missing()):
            if checked.revision and self._is_certain(checked, problem):
                yield checked, problem

    def _check_bytes(self, checked: CheckedMessage) -> None:
        """Check a message that has no JSON value."""
        message, exchange = checked.message, checked.message.exchange
        choice = self._choose_revision(message, None)
        if len(choice.candidates) == 1 or (message.head_only and choice.candidates):
            checked.revision, checked.assumed = choice.candidates[0], len(choice.candidates) > 1
        checked.not_checked = message.unreadable
        if message.not_json:
            checked.add(syntax_problem(message))
        if message.head_only and exchange:
            if exchange.verb == ("POST" if message.sender == "client" else ""):
                self._unread.add("client")  # the capture lacks the request's body
        elif message.unreadable or b"{" in message.data:  # else it is only noise
            self._unread.update([checked.sender] if checked.sender else SIDES)
            if checked.sender != "client":
                self._requests.may_be_answered()
                self._listens.may_be_acknowledged()

    def _choose_revision(self, message: DecodedMessage, request: CheckedMessage | None) -> _Choice:
        """`request` is the one that the message answers."""
        if self._run.revision:
            return _Choice((self._run.revision,))
        request = request or self._requests.modern_request_cancelled_by(message)
        value, session, overview = message.value, self._session, self.overview
        # First what the message says, or its request.
        asked = request.value if request else value
        if member(asked, "method") == "initialize" and not era.is_modern(asked):
            version = member(value, "result" if request else "params", "protocolVersion")
            return _Choice(_named(version, revisions.LEGACY) or _ANY_LEGACY[:1])
        # A modern request may have met a legacy server.
        may_be_probing = overview.has_modern_messages and not overview.has_modern_server
        is_refusal = member(value, "error") is not None and value.get("id") is None
        if is_refusal and may_be_probing and not session.begun:
            return _Choice(revisions.ALL[::-1])
        version = meta.of(asked).get(meta.PROTOCOL_VERSION)
        if isinstance(version, str) and not era.is_from_a_modern_server(value):
            return _Choice(_named(version, revisions.MODERN), version)
        if era.is_modern(asked) or (request and request.revision in revisions.MODERN):
            return _Choice(revisions.MODERN)
        # Then what the messages around it say.
        if session.version:
            return _Choice(_named(session.version), session.version)
        may_have_handshake = overview.has_handshake or (message.after_gap and not message.exchange)
        # A ping may come before initialize, which a live trace has yet to show.
        may_have_handshake |= message.transport == STDIO and member(asked, "method") == "ping"
        if overview.has_modern_messages and not may_have_handshake:
            return _Choice(revisions.MODERN)
        in_header = message.exchange and message.exchange.header(headers.PROTOCOL_VERSION)
        return _Choice(
            _named(in_header, revisions.LEGACY) or (_BATCHING if message.batch else _ANY_LEGACY)
        )

    def _check_value(self, checked: CheckedMessage) -> None:
        """Apply the rules that need no other message."""
        message, request = checked.message, checked.request
        if request:
            checked.sender = checked.sender or (request.sender and OTHER_SIDE[request.sender])
        asked = request.value if request else self._implied_request(message)
        method = member(asked or message.value, "method")
        checked.method = method if isinstance(method, str) else None
        if checked.method == "initialize" and message.is_response:
            self._session.take_version(message.value)
        candidates, named = self._choose_revision(message, request)
        if not candidates:
            checked.sender = checked.sender or sender_of(message.value)
            checked.not_checked = f"we do not know the revision {show(named)}"
            return
        checked.sender = checked.sender or sender_of(message.value, candidates[0])
        checked.revision, checked.assumed = candidates[0], len(candidates) > 1
        check_message(checked, candidates[0], asked)
        # If the revision is only assumed, a message is invalid only if it is so in every candidate.
        for other in candidates[1:] if checked.status == "invalid" else ():
            retried = CheckedMessage(message, checked.sender, checked.method, other)
            check_message(retried, other, asked)
            if retried.status == "valid":
                where = f"valid in {other}, but not in {candidates[0]} ({checked.problems[0].path})"
                checked.problems, checked.definition = [], None
                checked.not_checked = f"{where}: name one with --revision"
                break

    def _implied_request(self, response: DecodedMessage) -> Json | None:
        """For a response whose request is missing, if its method is beyond doubt or was named."""
        if not response.is_response:
            return None
        if era.is_initialize_result(response.value):
            return {"method": "initialize"}
        if self._listens.is_open(response.id):
            return {"method": LISTEN}
        return {"method": self._run.answers} if self._run.answers else None

    def _check_in_context(self, checked: CheckedMessage) -> None:
        # An invalid envelope gets no further problems, unless it is a reply to no request.
        is_faulty = checked.status == "invalid" and not (checked.definition or checked.not_checked)
        for problem in filter(None, self._follow(checked)):
            is_worth_saying = not is_faulty or problem.rule == "rpc.reply"
            if checked.revision and is_worth_saying and self._is_certain(checked, problem):
                checked.add(problem)

    def _follow(self, checked: CheckedMessage) -> Iterator[Problem | None]:
        """Note what a message does to the conversation, and return the rules that it breaks."""
        yield from self._requests.follow(checked)
        if checked.revision and not checked.revision.modern:
            yield from self._session.follow(checked)
        else:
            yield from self._listens.follow(checked)
            yield from self._run.input_retries.follow(checked)
        yield self._tools.follow(checked)
        yield self._cursors.follow(checked)

    def _is_certain(self, checked: CheckedMessage, problem: Problem) -> bool:
        is_in_a_new_session = self._session.begun and checked.revision in revisions.LEGACY
        if checked.message.after_gap and not is_in_a_new_session:
            return False
        if problem.rule in _RESTS_ON_OWN_MESSAGES:
            return "client" not in self._unread
        if problem.rule in _RESTS_ON_PEERS_MESSAGES:
            peers = [OTHER_SIDE[checked.sender]] if checked.sender else SIDES
            return self._unread.isdisjoint(peers)
        return True

    def _place_in_batch(self, checked: CheckedMessage) -> None:
        """Put the index in each path. The first member gets the problems of the whole batch."""
        message, index = checked.message, checked.message.index_in_batch
        if message.batch:
            checked.problems = [
                replace(problem, path=f"$[{index}]{problem.path[1:]}")
                for problem in checked.problems
            ]
        if index == 0:
            checked.problems[:0] = check_batch(checked)
            if message.data.startswith(codecs.BOM_UTF8):
                checked.add(BYTE_ORDER_MARK)


def _named(version: Any, among: tuple[Revision, ...] = revisions.ALL) -> tuple[Revision, ...]:
    return tuple(revision for revision in among if revision.name == version)
