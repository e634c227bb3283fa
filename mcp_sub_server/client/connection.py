"""One connection over one transport: matches responses to requests, and routes the rest.

Each request is sent by a task of its own, and is a `PendingRequest` until its response, an error or
its timeout settles it. The transport calls `receive` with each frame. A frame that is invalid, or
that answers nothing, is skipped, and is named in the error of any request that then times out.
"""

import asyncio
import copy
import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import orjson

from mcp_sub_server import __version__
from mcp_sub_server.client import input_requests, validation
from mcp_sub_server.client.errors import (
    CannotNotify,
    ClientError,
    ConnectionLost,
    InvalidMessage,
    NotSupportedError,
    RequestTimeout,
    ServerError,
    SessionExpired,
    StreamBroken,
    SubscriptionLost,
    quote,
)
from mcp_sub_server.client.options import ClientOptions, ProgressHandler, RequestOptions
from mcp_sub_server.client.pacing import Backoff
from mcp_sub_server.client.subscription import Backlog, Interests
from mcp_sub_server.client.transports.base import Transport
from mcp_sub_server.protocol import changes, jsonrpc, meta, revisions
from mcp_sub_server.protocol.errors import URL_ELICITATION_REQUIRED, ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json, Kind, RequestId, member
from mcp_sub_server.protocol.methods import CANCELLED, METHODS
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show

CLIENT_INFO = {"name": "mcp-sub-server", "version": __version__}

_log = logging.getLogger("mcp_sub_server.client")
# How long a stream is read past its response, and how long closing waits for the outbox.
_LINGER_SECONDS = 1.0
# initialize must not be cancelled, and nothing may precede it if the probe finds a legacy server.
_NEVER_CANCELLED = ("initialize", "server/discover")
# Of the tasks and of the URL elicitations that have not ended, so many are remembered.
_MAX_UNFINISHED = 1024
# Of the messages in an outbox.
MAX_WAITING = 4096
_USUAL = RequestOptions()


@dataclass(slots=True)
class PendingRequest:
    """A request in flight."""

    id: int
    method: str
    # The outcome is a value even when it is an error, since nobody may be left to collect it.
    outcome: asyncio.Future[Json | ClientError]
    # For a listen: takes each notification that carries its id.
    on_notification: Callable[[Json], None] | None = None
    on_progress: ProgressHandler | None = None
    sending: asyncio.Task[None] | None = None
    was_sent: bool = False
    asks_for_task: bool = False
    # Why the latest frame was skipped while this request waited. It may explain a missing answer.
    hint: str = ""


class Connection:
    def __init__(
        self, transport: Transport, options: ClientOptions, legacy_changes: Backlog
    ) -> None:
        self.transport = transport
        self.options = options
        self.outbox = Outbox(transport, options)
        # During the handshake, this is the revision that we propose.
        self.revision = revisions.NEWEST
        self.capabilities: Json = {}
        self.server_info: Json | None = None
        self.is_established = False
        # Once set, no new request is sent.
        self.failure: ClientError | None = None
        self.legacy_interests = Interests(dict.fromkeys(changes.LIST_CHANGES, True))
        self.tool_list_changes = 0
        # Sees each message before it is checked, with its method or the one that it answers.
        self.on_message: Callable[[Json, Any], None] | None = None
        # By task id. A call's progress token stays valid for as long as its task runs.
        self.task_calls: dict[str, PendingRequest] = {}
        self._elicitation_ids: deque[object] = deque(maxlen=_MAX_UNFINISHED)
        self._legacy_changes = legacy_changes
        self._ids = itertools.count(1)
        self._pending: dict[RequestId, PendingRequest] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        self.is_established = False
        try:
            if isinstance(self.failure, SessionExpired) and self._pending:
                # Each pending request is about to get its own 404, which makes it safe to repeat.
                outcomes = [pending.outcome for pending in self._pending.values()]
                await asyncio.wait(outcomes, timeout=_LINGER_SECONDS)
            elif self.failure is None:
                for pending in list(self._pending.values()):
                    self.abandon(pending, ConnectionLost("the client was closed"))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.outbox.drained(), _LINGER_SECONDS)
        finally:
            self.lose(ConnectionLost("the connection was closed"))
            await asyncio.gather(*self._tasks, *self.outbox.tasks, return_exceptions=True)
            await self.transport.close()

    # Sending

    def require_capability(self, method: str) -> None:
        """Raises NotSupportedError unless the server has declared what the method needs."""
        revision, (feature, _, operation) = self.revision, method.partition("/")
        if method not in METHODS[revision] and not (feature == "tasks" and revision.tasks):
            raise NotSupportedError(f"{revision} has no {method}")
        needs_none = feature == "completion" and not revision.completions_capability
        if revision.modern or method == "ping" or needs_none:
            return
        capability = "completions" if feature == "completion" else feature
        if capability not in self.capabilities:  # c.caps
            raise NotSupportedError(f"the server offers no {capability}")
        if method in ("tasks/list", "tasks/cancel") and operation not in self.capabilities[feature]:
            raise NotSupportedError(f"the server offers no {method}")

    async def request(
        self, method: str, params: Json | None = None, options: RequestOptions = _USUAL
    ) -> Json:
        try:
            return await self._result_of(self.start(method, params, options), options.timeout)
        except StreamBroken:
            # Of the methods that a client sends, only tools/call can do harm by running twice.
            is_safe_to_repeat = method != "tools/call" or options.is_idempotent
            if not (self.revision.modern and is_safe_to_repeat):
                raise
        # The modern era has no resumption: a lost request is sent again with a new id (c.reissue).
        await Backoff().wait()
        return await self._result_of(self.start(method, params, options), options.timeout)

    def start(
        self, method: str, params: Json | None, options: RequestOptions = _USUAL
    ) -> PendingRequest:
        if self.failure:
            raise copy.copy(self.failure)
        outcome = asyncio.get_running_loop().create_future()
        pending = PendingRequest(next(self._ids), method, outcome, on_progress=options.on_progress)
        pending.asks_for_task = "task" in (params or {})
        if request_meta := self._meta_for(pending):
            params = {**(params or {}), "_meta": meta.of({"params": params}) | request_meta}
        message = jsonrpc.request(pending.id, method, params)
        if problem := validation.problem_in(message, self.revision):
            raise ValueError(f"not a valid {method} request: {problem}")
        orjson.dumps(message)  # raises TypeError to the caller, not later in the sending task
        self._pending[pending.id] = pending
        pending.sending = asyncio.create_task(self._send(pending, message, options.headers))
        self._tasks.add(pending.sending)
        pending.sending.add_done_callback(self._tasks.discard)
        return pending

    def _meta_for(self, pending: PendingRequest) -> Json:
        # A token must be unique among the requests in flight, as the id is.
        members: Json = {"progressToken": pending.id} if pending.on_progress else {}
        if self.revision.modern:
            members[meta.PROTOCOL_VERSION] = self.revision.name
            members[meta.CLIENT_CAPABILITIES] = self.options.capabilities(self.revision)
            members[meta.CLIENT_INFO] = CLIENT_INFO
            if self.options.log_level:
                members[meta.LOG_LEVEL] = self.options.log_level
        return members

    async def _result_of(self, pending: PendingRequest, timeout: float | None) -> Json:
        timeout = timeout or self.options.timeout
        try:
            with suppress(TimeoutError):
                async with self.options.deadline(timeout):
                    await asyncio.wait([pending.outcome])
        finally:
            late = f"no answer to {pending.method} within {timeout:g} s{pending.hint}"
            self.abandon(pending, RequestTimeout(late))
        outcome = pending.outcome.result()
        if isinstance(outcome, ClientError):
            raise outcome
        return outcome

    def abandon(self, pending: PendingRequest, outcome: Json | ClientError) -> None:
        """Stop waiting for a request, and tell the server so. Does nothing if it has ended."""
        if pending.outcome.done():
            return
        self.settle(pending, outcome)
        if pending.sending:
            pending.sending.cancel()
        closing_cancels = self.revision.modern and self.transport.stream_per_request
        # Only tasks/cancel may cancel a task.
        is_cancellable = pending.method not in _NEVER_CANCELLED and not pending.asks_for_task
        if pending.was_sent and is_cancellable and not closing_cancels:
            with self._losing_on_overflow():
                self.outbox.put(jsonrpc.notification(CANCELLED, {"requestId": pending.id}))

    async def _send(
        self, pending: PendingRequest, message: Json, headers: Mapping[str, str]
    ) -> None:
        pending.was_sent = True
        try:
            await self.transport.send(message, headers)
        except ClientError as error:
            error.args = (f"{error}{pending.hint}",)
            self.settle(pending, error)

    @contextmanager
    def _losing_on_overflow(self) -> Iterator[None]:
        try:
            yield
        except InvalidMessage as overflow:
            self.lose(overflow)

    def settle(self, pending: PendingRequest, outcome: Json | ClientError) -> None:
        if self._pending.pop(pending.id, None) is None:
            return
        pending.outcome.set_result(outcome)
        if (sending := pending.sending) and not sending.done():
            # The stream is read to its end, but a server may leave it open after the response.
            timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, sending.cancel)
            sending.add_done_callback(lambda _: timer.cancel())

    # Receiving: the transport calls these

    def awaits(self, request_id: RequestId) -> bool:
        return request_id in self._pending

    def interrupt(self, reason: str, *, lasting: bool = False) -> None:
        loss = CannotNotify(reason) if lasting else SubscriptionLost(reason)
        self._legacy_changes.interrupt(loss, lasting=lasting)

    def expire(self) -> None:
        self._fail(SessionExpired())

    def lose(self, error: ClientError) -> None:
        self._fail(error)
        for pending in list(self._pending.values()):
            self.settle(pending, copy.copy(error))  # each caller may add to its own
        for task in (*self._tasks, *self.outbox.tasks):
            task.cancel()

    def _fail(self, error: ClientError) -> None:
        if self.failure is None:
            self.failure = error
            if self.is_established:
                self.interrupt(str(error))

    def receive(self, frame: bytes) -> None:
        try:
            value = jsonrpc.parse(frame, validation.MAX_DEPTH)
        except ProtocolError as error:
            self._skip(error.message)
            return
        # The answer to initialize may be the first thing to say that batches are allowed.
        is_batch = type(value) is list and (self.revision.batches or not self.is_established)
        for message in value if is_batch else [value]:
            if type(message) is not dict:
                self._skip(f"not a message: {show(message)}")
                continue
            if self.on_message:
                answered = self._find_pending(message.get("id"))
                self.on_message(message, message.get("method", answered and answered.method))
            if "method" not in message:
                self._take_response(message)
            elif jsonrpc.classify(message) is Kind.REQUEST:
                self._take_request(message)
            elif problem := validation.problem_in(message, self.revision):
                self._skip(problem)
            else:
                self._take_notification(message)

    def _take_response(self, message: Json) -> None:
        pending = self._find_pending(message.get("id"))
        if pending is None:
            self._skip(f"a response to no request in flight: {show(message)}")
            return
        if pending.method == "initialize":
            # At once, since the very next frame is already in the agreed revision.
            self.revision = validation.revision_offered(message) or self.revision
        if problem := validation.problem_in_response(
            message, self.revision, pending.method, pending.asks_for_task
        ):
            self.settle(pending, InvalidMessage(f"invalid answer to {pending.method}: {problem}"))
        elif "error" in message:
            if message["error"]["code"] == URL_ELICITATION_REQUIRED:
                required = member(message, "error", "data", "elicitations")
                self._expect_completion_of(required if isinstance(required, list) else [])
            self.settle(pending, ServerError(message["error"]))
        else:
            if pending.asks_for_task and "task" in message["result"]:
                self.task_calls[message["result"]["task"]["taskId"]] = pending
                if len(self.task_calls) > _MAX_UNFINISHED:
                    del self.task_calls[next(iter(self.task_calls))]
            self.settle(pending, message["result"])

    def _expect_completion_of(self, elicitations: list[Any]) -> None:
        ids = (member(params, "elicitationId") for params in elicitations)
        self._elicitation_ids.extend(each for each in ids if isinstance(each, str))

    def _take_request(self, message: Json) -> None:
        request_id = jsonrpc.readable_id(message)
        if self.revision.modern or request_id is None:
            self._skip(f"a request that may not be answered: {show(message)}")  # c.body
        elif not self.failure:
            self._expect_completion_of([message.get("params")])
            with self._losing_on_overflow():
                self.outbox.answer(message, self.revision)

    def _take_notification(self, message: Json) -> None:
        method, params = message["method"], message.get("params", {})
        change = changes.from_notification(method, params)
        if isinstance(change, changes.ToolsListChanged):
            self.tool_list_changes += 1
        if method == "notifications/progress":
            token = params["progressToken"]
            of_task = (call for call in self.task_calls.values() if call.id == token)
            if pending := self._find_pending(token) or next(of_task, None):
                _call_soon(pending.on_progress, params)
        elif method in ("notifications/message", "notifications/tasks/status"):
            _call_soon(self.options.on_notification, method, params)
        elif method == "notifications/elicitation/complete":
            # One for an id that is unknown, or complete already, must be ignored.
            if params.get("elicitationId") in self._elicitation_ids:
                self._elicitation_ids.remove(params["elicitationId"])
                _call_soon(self.options.on_notification, method, params)
        elif self.revision.modern:
            tag = meta.of(message).get(meta.SUBSCRIPTION_ID)  # c.correlate
            pending = self._find_pending(params.get("requestId") if method == CANCELLED else tag)
            if pending and pending.on_notification:
                pending.on_notification(message)
            elif change:
                self._skip(f"{method} for no open subscription")
        elif method == CANCELLED:
            self.outbox.cancel_answer(params.get("requestId"))
        elif change:
            self._take_legacy_change(change)

    def _take_legacy_change(self, change: changes.Change) -> None:
        if change not in self.legacy_interests:
            self._skip(f"an update that was not asked for: {quote(str(change))}")
            return
        try:
            self._legacy_changes.put(change)
        except SubscriptionLost as overflow:
            self.interrupt(str(overflow))

    def _find_pending(self, request_id: Any) -> PendingRequest | None:
        # To a dict, true is the same key as 1.
        return self._pending.get(request_id) if jsonrpc.is_id(request_id) else None

    def _skip(self, reason: str) -> None:
        _log.info("skipped a frame: %s", reason)
        for pending in self._pending.values():
            pending.hint = f" (skipped a frame: {reason})"


def _call_soon(handler: Callable[..., None] | None, *arguments: object) -> None:
    """Through the loop, so that a handler that raises cannot stop the reading."""
    if handler:
        asyncio.get_running_loop().call_soon(handler, *arguments)


class Outbox:
    """Sends the messages that get no response: notifications, and responses to the server.

    `put` and `answer` do not wait, and raise InvalidMessage if too much is waiting already.
    """

    def __init__(self, transport: Transport, options: ClientOptions) -> None:
        self._transport = transport
        self._options = options
        self._queue: asyncio.Queue[Json] = asyncio.Queue()
        self._answering: dict[asyncio.Task[None], RequestId] = {}
        self._sending = asyncio.create_task(self._send_queue())

    async def send(self, message: Json) -> None:
        """Send a message now, and wait until the server has accepted it."""
        timeout = self._options.timeout
        try:
            async with self._options.deadline(timeout):
                await self._transport.send(message, {})
        except TimeoutError:
            what = message.get("method", "a response")
            raise RequestTimeout(f"{what} was not accepted within {timeout:g} s") from None

    def put(self, message: Json) -> None:
        self._check_room()
        self._queue.put_nowait(message)

    def answer(self, request: Json, revision: Revision) -> None:
        async def work() -> None:
            response = await input_requests.response_to(request, revision, self._options)
            self._queue.put_nowait(response)

        self._check_room()
        task = asyncio.create_task(work())
        self._answering[task] = request["id"]
        task.add_done_callback(self._answering.pop)

    def cancel_answer(self, request_id: object) -> None:
        for task, answered_id in self._answering.items():
            if answered_id == request_id:
                task.cancel()

    async def drained(self) -> None:
        await self._queue.join()

    @property
    def tasks(self) -> list[asyncio.Task[None]]:
        return [self._sending, *self._answering]

    def _check_room(self) -> None:
        if self._queue.qsize() + len(self._answering) >= MAX_WAITING:
            raise InvalidMessage(f"more than {MAX_WAITING} messages wait to be sent")

    async def _send_queue(self) -> None:
        while True:
            message = await self._queue.get()
            try:
                await self.send(message)
            except ClientError as error:
                _log.info("could not send %s: %s", show(message), error)
            self._queue.task_done()
