"""The requests in flight: pairing responses with them, and the rules on ids and tokens.

Each side numbers its own requests, and a log may not name senders, so one id can stand for several
open requests. A response goes to the one that it fits best. Cancellations and progress are then
checked against the request that they name.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from mcp_sub_server.protocol import errors, meta, revisions
from mcp_sub_server.protocol.jsonrpc import RequestId, is_id, member, members
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED, LISTEN, METHODS
from mcp_sub_server.protocol.schema import BUILT_IN, show
from mcp_sub_server.protocol.transports import STDIO, STREAMABLE
from mcp_sub_server.rules.messages import (
    OTHER_SIDE,
    SIDES,
    CheckedMessage,
    DecodedMessage,
    Problem,
    Side,
)
from mcp_sub_server.rules.overview import Overview

_MAX_SHARING_AN_ID = 8
# An error with one of these codes answers bytes that were no request.
_UNREADABLE_CODES = (errors.PARSE_ERROR, errors.INVALID_REQUEST)


def reused_id(request_id: RequestId) -> Problem:
    """The problem of a legacy request whose id was used before."""
    summary = f"the id {show(request_id)} was used before in this session"
    return Problem("c.id", "$.id", "an id new to the session", show(request_id), summary=summary)


def id_in_flight(request_id: RequestId) -> Problem:
    """The problem of a modern request whose id belongs to one that is unanswered."""
    summary = f"the id {show(request_id)} belongs to a request that is under way"
    return Problem("c.id", "$.id", "an id that is not in flight", show(request_id), summary=summary)


def cancels_no_request(request_id: RequestId) -> Problem:
    expected, got = "the id of a request that was sent", show(request_id)
    summary = f"{got} is the id of no request"
    return Problem("c.cancel", "$.params.requestId", expected, got, summary=summary)


@dataclass(slots=True, eq=False)
class _SentRequest:
    checked: CheckedMessage
    answered: bool = False
    cancelled: bool = False
    # A listen was acknowledged, or a message that we could not read may have been the answer.
    had_some_answer: bool = False
    progress: float | None = None

    @property
    def is_modern(self) -> bool:
        return self.checked.revision not in revisions.LEGACY

    def refusal_before(self, record: float) -> int:
        """The HTTP status that refused or redirected it, or 0."""
        exchange = self.checked.message.exchange
        refused = exchange and exchange.status >= 300 and exchange.response_record < record
        return exchange.status if exchange and refused else 0

    def is_in_flight_at(self, record: int) -> bool:
        """Whether its sender could still be waiting for it, as of that record."""
        if self.answered or self.cancelled or self.had_some_answer:
            return not (self.answered or self.cancelled) and self.checked.method == LISTEN
        message = self.checked.message
        if message.exchange and message.transport == STREAMABLE:
            return not message.exchange.was_closed_before(record)
        return not self.refusal_before(record)

    def fit(self, response: DecodedMessage) -> int:
        """A score that is higher the more likely the response is to answer this request."""
        if response.exchange and response.exchange is self.checked.message.exchange:
            return 3
        revision = self.checked.revision or revisions.NEWEST
        method = METHODS[revision].get(self.checked.method or "")
        if not (method and method.result) or "result" not in response.value:
            return 1
        if BUILT_IN[revision].check(response.value, method.name):
            return 0
        return 1 if method.result == "EmptyResult" else 2


class Requests:
    def __init__(self, overview: Overview, client_ids: set[RequestId]) -> None:
        """`client_ids` gathers the ids of all conversations, since modern HTTP has no session."""
        self._overview = overview
        self._client_ids = client_ids
        self._open: dict[RequestId, deque[_SentRequest]] = {}
        self._since_unreadable: list[_SentRequest] = []
        self._by_token: dict[tuple[Side | None, RequestId], _SentRequest] = {}
        self._of_client: dict[RequestId, _SentRequest] = {}
        # The sides whose requests the capture is known to include.
        self._senders: set[Side | None] = set()
        self._logs_were_asked_for = False
        # The ids of both sides' requests.
        self._ids: set[RequestId] = set()
        # As text, so that "1" in place of 1 counts as a mistake, not as an id from before the log.
        self._ids_and_tokens: set[str] = set()
        # The client's last request or notification, if no response has followed it.
        self._unanswered: CheckedMessage | None = None
        # The client sent something whose id the server could not read.
        self._id_was_unreadable = False
        self._cancellations_over_http: list[CheckedMessage] = []

    def answered_by(self, checked: CheckedMessage) -> CheckedMessage | None:
        """Remove and return the open request that this response answers, if there is one."""
        response, sender = checked.message, checked.sender
        if not response.is_response or response.id not in self._open:
            return None
        waiting = self._open[response.id]
        candidates = [
            request
            for request in reversed(waiting)
            if not sender or request.checked.sender != sender
        ]
        if len(candidates) > 1:
            candidates.sort(key=lambda request: -request.fit(response))
        if not candidates:
            return None
        waiting.remove(request := candidates[0])
        if not waiting:
            del self._open[response.id]
        request.answered = True
        return request.checked

    def modern_request_cancelled_by(self, message: DecodedMessage) -> CheckedMessage | None:
        request = self._named_by(message) if message.method == CANCELLED else None
        return request.checked if request and request.is_modern else None

    def may_be_answered(self) -> None:
        """A message could not be read, and may have answered any request so far."""
        for request in self._since_unreadable:
            request.had_some_answer = True
        self._since_unreadable.clear()

    def follow(self, checked: CheckedMessage) -> Iterator[Problem]:
        message, request = checked.message, checked.request
        if message.is_first and message.transport == STDIO:
            self._senders.update(SIDES)
        if checked.sender != "server" and not message.is_response:
            self._note_what_the_client_sent(checked)
        if message.is_response and request is None:
            yield from self._check_unpaired_response(checked)
        elif checked.method == "initialize" and request:
            self._senders.add("server")
        elif message.method and message.id is not None:
            yield from self._open_request(checked, message.id)
        elif message.method == CANCELLED:
            yield from self._check_cancellation(checked)
        elif message.method == "notifications/progress":
            yield from self._check_progress(checked)
        elif message.method == ACKNOWLEDGED:
            tag = meta.of(message.value).get(meta.SUBSCRIPTION_ID)
            if is_id(tag) and tag in self._of_client:
                self._of_client[tag].had_some_answer = True
        elif message.method == "notifications/message" and self._may_not_log():
            expected, doubtful = "no log unless asked for", not self._overview.shows_start(checked)
            yield Problem("log.opt-in", "$.method", expected, show(message.method), doubtful)
        if request and request is self._unanswered:
            self._unanswered = None

    def missing(self) -> Iterator[tuple[CheckedMessage, Problem]]:
        # Over HTTP a cancellation can overtake its request.
        for checked in self._cancellations_over_http:
            request_id = checked.value["params"]["requestId"]
            if self._client_ids and request_id not in self._client_ids:
                yield (
                    checked,
                    self._doubt_if_older(cancels_no_request(request_id), request_id, checked),
                )

    def notes(self) -> Iterator[tuple[CheckedMessage, str]]:
        for request in (request for waiting in self._open.values() for request in waiting):
            message = request.checked.message
            # With no session, the answer to the server's request is in another conversation.
            is_elsewhere = message.sender == "server" and not self._overview.has_initialize
            if request.had_some_answer or is_elsewhere:
                continue
            note = f"{errors.shorten(message.method or '')} (id {show(message.id)}) got no answer"
            if status := request.refusal_before(float("inf")):
                note += f" but the HTTP status {status}"
            yield request.checked, note + ", and was cancelled" * request.cancelled

    def _shows(self, side: Side) -> bool:
        return side in self._senders or None in self._senders

    def _doubt_if_older(self, problem: Problem, unknown: Any, checked: CheckedMessage) -> Problem:
        """An unknown id or token may belong to a request from before the capture began."""
        is_certain = self._overview.shows_start(checked) or str(unknown) in self._ids_and_tokens
        return replace(problem, doubtful=not is_certain)

    def _note_what_the_client_sent(self, checked: CheckedMessage) -> None:
        message = checked.message
        is_misshapen = checked.status == "invalid" and not checked.definition
        if is_misshapen or message.batch or (message.is_request and message.id is None):
            self._id_was_unreadable = True
        elif message.method:
            self._unanswered = checked

    def _may_not_log(self) -> bool:
        return self._shows("client") and not self._logs_were_asked_for

    def _named_by(self, cancellation: DecodedMessage) -> _SentRequest | None:
        request_id = member(cancellation.value, "params", "requestId")
        return self._of_client.get(request_id) if is_id(request_id) else None

    def _check_unpaired_response(self, checked: CheckedMessage) -> Iterator[Problem]:
        response = checked.value
        if not response.keys() & {"result", "error"}:
            return  # the schema check has reported this
        if response.get("id") is None and checked.sender != "client":
            yield from self._check_response_without_id(checked)
            return
        if member(response, "error", "code") in _UNREADABLE_CODES:
            return
        if self._shows(OTHER_SIDE[checked.sender or "server"]):
            got = show(response["id"]) if "id" in response else "nothing"
            problem = Problem("rpc.reply", "$.id", "the id of a request that has no reply yet", got)
            yield self._doubt_if_older(problem, response.get("id"), checked)

    def _check_response_without_id(self, checked: CheckedMessage) -> Iterator[Problem]:
        """Such a response is right for a message with no readable id, and with an HTTP error."""
        message, code = checked.message, member(checked.value, "error", "code")
        sent, self._unanswered = self._unanswered, None
        if sent is None or self._id_was_unreadable or code == errors.PARSE_ERROR:
            return
        if message.exchange and message.exchange.status >= 300:
            return
        may_be_an_http_error = code is not None and not (message.transport or message.exchange)
        if not sent.message.is_request:
            checked.sender = "server"
            summary = f"the server answered a notification, {show(sent.method)}"
            expected = "no response" + ", except with an HTTP error status" * may_be_an_http_error
            got = f"one: {summary}"
            yield Problem("rpc.reply", "$", expected, got, may_be_an_http_error, summary)
        elif not may_be_an_http_error and code != errors.INVALID_REQUEST:
            expected = f"{show(sent.message.id)}, the id of the request"
            yield Problem("rpc.reply", "$.id", expected, "none")

    def _open_request(self, checked: CheckedMessage, request_id: RequestId) -> Iterator[Problem]:
        request, record = _SentRequest(checked), checked.message.record
        if checked.method == "initialize":
            self._of_client.clear()  # a new session
        if checked.sender == "client":
            earlier = self._of_client.get(request_id)
            if earlier and not (earlier.is_modern or request.is_modern):
                # After a redirect or a 401, say, HTTP has the same request sent again.
                if not earlier.refusal_before(record):
                    yield reused_id(request_id)
            elif earlier and self._is_in_flight(earlier, record):
                yield id_in_flight(request_id)
            self._of_client[request_id] = request
            self._client_ids.add(request_id)
        if is_id(token := meta.of(checked.value).get("progressToken")):
            holder = self._by_token.get((checked.sender, token))
            if holder and checked.sender == "client" and self._is_in_flight(holder, record):
                expected = "a token that no request in flight has"
                yield Problem("c.token", "$.params._meta.progressToken", expected, show(token))
            self._by_token[checked.sender, token] = request
            self._ids_and_tokens.add(str(token))
        self._ids.add(request_id)
        self._ids_and_tokens.add(str(request_id))
        self._open.setdefault(request_id, deque(maxlen=_MAX_SHARING_AN_ID)).append(request)
        self._since_unreadable.append(request)
        self._senders.add(checked.sender)
        self._logs_were_asked_for |= meta.LOG_LEVEL in meta.of(checked.value)

    def _is_in_flight(self, request: _SentRequest, record: int) -> bool:
        return self._overview.shows_responses and request.is_in_flight_at(record)

    def _check_cancellation(self, checked: CheckedMessage) -> Iterator[Problem]:
        request_id, path = member(checked.value, "params", "requestId"), "$.params.requestId"
        if not is_id(request_id):
            return
        request = self._of_client.get(request_id)
        method = request.checked.method if request else None
        is_modern = checked.revision not in revisions.LEGACY
        if meta.SUBSCRIPTION_ID in meta.of(checked.value):
            checked.sender = checked.sender or "server"
        elif is_modern or (request and "server" not in self._askers_of(request_id)):
            checked.sender = checked.sender or "client"
        if checked.sender == "server":
            if request and method == LISTEN:
                request.cancelled = True
            elif self._shows("client"):
                problem = Problem(
                    "cancel.listen-only", path, "the id of a listen", show(request_id)
                )
                yield self._doubt_if_older(problem, request_id, checked)
        elif request:
            request.cancelled = True
            if method == "initialize" and checked.sender == "client":
                expected, summary = "any request but initialize", "initialize was cancelled"
                yield Problem("c.init-first", path, expected, show(request_id), summary=summary)
        elif checked.message.exchange:
            self._cancellations_over_http.append(checked)
        elif checked.sender == "client" and self._shows("client") and request_id not in self._ids:
            yield self._doubt_if_older(cancels_no_request(request_id), request_id, checked)

    def _askers_of(self, request_id: RequestId) -> list[Side]:
        return [request.checked.sender or "server" for request in self._open.get(request_id, ())]

    def _check_progress(self, checked: CheckedMessage) -> Iterator[Problem]:
        params = members(checked.value, "params")
        token, progress = params.get("progressToken"), params.get("progress")
        if not is_id(token) or not isinstance(progress, int | float):
            return
        askers = [side for side in SIDES if side != checked.sender]
        holders = filter(None, (self._by_token.get((side, token)) for side in (*askers, None)))
        request = next(
            (holder for holder in holders if _may_report_progress(holder, checked)), None
        )
        if request is None:
            if self._shows(askers[0]):
                expected = "the token of a request in flight"
                problem = Problem("progress.order", "$.params.progressToken", expected, show(token))
                yield self._doubt_if_older(problem, token, checked)
            return
        overtakes = checked.sender == "client" and checked.message.exchange  # each is a POST
        if request.progress is not None and progress <= request.progress and not overtakes:
            expected = f"more than {show(request.progress)}"
            yield Problem("progress.order", "$.params.progress", expected, show(progress))
        request.progress = progress


def _may_report_progress(request: _SentRequest, progress: CheckedMessage) -> bool:
    # A task keeps its token after the request that started it has been answered.
    is_task = "task" in members(request.checked.value, "params")
    may_be_overtaken = progress.sender == "client" and progress.message.exchange is not None
    return not request.answered or is_task or may_be_overtaken
