"""The requests in flight: pairing responses with them, and the rules on ids and tokens."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mcp_sub_server.analysis.model import SIDES, Problem, Side, member, members
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json, RequestId, is_id
from mcp_sub_server.protocol.methods import LISTEN, METHODS
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import BUILT_IN
from mcp_sub_server.protocol.violation import show

_MAX_SHARING_AN_ID = 8


def reused_id(request_id: RequestId) -> Problem:
    """Of a legacy request."""
    summary = f"the id {show(request_id)} was used before in this session"
    return Problem("c.id", "$.id", "an id new to the session", show(request_id), summary=summary)


def id_in_flight(request_id: RequestId) -> Problem:
    """Of a modern request."""
    summary = f"the id {show(request_id)} belongs to a request that is under way"
    return Problem("c.id", "$.id", "an id that is not in flight", show(request_id), summary=summary)


def cancels_no_request(request_id: RequestId) -> Problem:
    expected, got = "the id of a request that was sent", show(request_id)
    summary = f"{got} is the id of no request"
    return Problem("c.cancel", "$.params.requestId", expected, got, summary=summary)


@dataclass(slots=True, eq=False)
class Request:
    message: Json
    line: int
    sender: Side | None
    revision: Revision
    cancelled: bool = False
    progress: float | None = None

    @property
    def token(self) -> Any:
        return meta.of(self.message).get("progressToken")

    def fit(self, response: Json) -> int:
        """2 if the response is plainly this request's, 1 if it could be, 0 if it is not."""
        method = METHODS[self.revision].get(self.message["method"])
        if not (method and method.result) or "result" not in response:
            return 1
        if BUILT_IN[self.revision].check(response, method.name):
            return 0
        return 1 if method.result == "EmptyResult" else 2


class Requests:
    def __init__(self, sees_responses: bool) -> None:
        self._sees_responses = sees_responses
        self._open: dict[RequestId, deque[Request]] = {}
        self._by_token: dict[tuple[Side | None, RequestId], Request] = {}
        self._used: dict[RequestId, Request] = {}
        self._senders: set[Side | None] = set()
        self.logs_were_asked_for = False

    def seen_from(self, side: Side) -> bool:
        return side in self._senders or None in self._senders

    def opened(self, request: Request) -> Iterator[Problem]:
        request_id = request.message["id"]
        if request.message["method"] == "initialize":
            self._used.clear()  # a new session
        if request.sender == "client":
            earlier = self._used.get(request_id)
            in_one_session = earlier and not (earlier.revision.modern or request.revision.modern)
            if earlier and (in_one_session or self._is_live(earlier)):
                expected = f"an id other than that of line {earlier.line}"
                yield Problem("c.id", "$.id", expected, show(request_id))
            self._used[request_id] = request
        if is_id(token := request.token):
            holder = self._by_token.get((request.sender, token))
            if holder and request.sender == "client" and self._is_live(holder):
                expected = f"a token other than that of line {holder.line}"
                yield Problem("c.token", "$.params._meta.progressToken", expected, show(token))
            self._by_token[request.sender, token] = request
        self._open.setdefault(request_id, deque(maxlen=_MAX_SHARING_AN_ID)).append(request)
        self._senders.add(request.sender)
        self.logs_were_asked_for |= meta.LOG_LEVEL in meta.of(request.message)

    def _is_live(self, request: Request) -> bool:
        return self._sees_responses and not request.cancelled and self._is_open(request)

    def _is_open(self, request: Request) -> bool:
        return request in self._open.get(request.message["id"], ())

    def answered_by(self, response: Json, sender: Side | None) -> Request | None:
        """Take out the request that this answers. Each side numbers its own, so ids collide."""
        waiting = self._open.get(response["id"], deque())
        candidates = [each for each in reversed(waiting) if not sender or each.sender != sender]
        if len(candidates) > 1:
            candidates.sort(key=lambda request: -request.fit(response))
        if candidates:
            waiting.remove(candidates[0])
        return candidates[0] if candidates else None

    def cancelled(self, message: Json, sender: Side | None, modern: bool) -> Iterator[Problem]:
        request_id, path = member(message, "params", "requestId"), "$.params.requestId"
        if not is_id(request_id) or not self.seen_from("client"):
            return
        request = self._used.get(request_id)
        method = request.message["method"] if request else None
        if sender == "server":
            if modern and method != LISTEN:
                yield Problem("cancel.listen-only", path, "the id of a listen", show(request_id))
        elif request and sender == "client" and method == "initialize":
            yield Problem("c.init-first", path, "any request but initialize", show(request_id))
        elif request:
            request.cancelled = True
        elif (sender == "client" or modern) and request_id not in self._open:
            yield Problem("c.cancel", path, "the id of a request that was sent", show(request_id))

    def progressed(self, message: Json, sender: Side | None) -> Iterator[Problem]:
        token, progress = (member(message, "params", key) for key in ("progressToken", "progress"))
        if not is_id(token) or not isinstance(progress, int | float):
            return
        sides = [side for side in SIDES if side != sender]
        holders = (self._by_token.get((side, token)) for side in (*sides, None))
        # A task keeps its token after the request that started it has been answered.
        request = next(
            (
                r
                for r in holders
                if r and (self._is_open(r) or "task" in members(r.message, "params"))
            ),
            None,
        )
        if request is None:
            if self.seen_from(sides[0]):
                expected = "the token of a request in flight"
                yield Problem("progress.order", "$.params.progressToken", expected, show(token))
            return
        if request.progress is not None and progress <= request.progress:
            expected = f"more than {show(request.progress)}"
            yield Problem("progress.order", "$.params.progress", expected, show(progress))
        request.progress = progress
