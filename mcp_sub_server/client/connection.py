"""One conversation over one transport: matching answers to requests, and routing the rest."""

import asyncio
import copy
import itertools
import logging
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from mcp_sub_server import __version__
from mcp_sub_server.client import validation
from mcp_sub_server.client.errors import (
    ClientError,
    ConnectionLost,
    InvalidMessage,
    RequestTimeout,
    ServerError,
    SessionExpired,
    SubscriptionLost,
)
from mcp_sub_server.client.subscription import Backlog, Interests
from mcp_sub_server.client.transport import Transport
from mcp_sub_server.protocol import changes, errors, jsonrpc, meta, revisions
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json, Kind, RequestId
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.violation import show

CLIENT_INFO = {"name": "mcp-sub-server", "version": __version__}

_log = logging.getLogger(__package__)
_MAX_OUTBOX = 4096
# How long a stream is read past its response, and how long closing waits for the outbox.
_LINGER_SECONDS = 1.0
# initialize must not be cancelled, and nothing may precede it if the probe finds a legacy server.
_NEVER_CANCELLED = ("initialize", "server/discover")


@dataclass(slots=True)
class Call:
    """A request in flight."""

    id: int
    method: str
    # The outcome is a value even when it is an error, since nobody may be left to collect it.
    outcome: asyncio.Future[Json | ClientError]
    # For a listen: takes each notification that carries its id.
    on_notification: Callable[[Json], None] | None = None
    sending: asyncio.Task[None] | None = None
    was_sent: bool = False
    # Why a frame was last skipped while it waited: the likely cause if no answer comes.
    hint: str = ""


class Connection:
    def __init__(self, transport: Transport, timeout: float, legacy_changes: Backlog) -> None:
        self.transport = transport
        self.timeout = timeout
        # The one being proposed, until the handshake has settled it.
        self.revision = revisions.NEWEST
        self.capabilities: Json = {}
        self.server_info: Json | None = None
        self.is_established = False
        # Once set, no new request is sent.
        self.failure: ClientError | None = None
        self.legacy_interests = Interests(dict.fromkeys(changes.LIST_CHANGES, True))
        self._legacy_changes = legacy_changes
        self._ids = itertools.count(1)
        self._calls: dict[RequestId, Call] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._outbox: asyncio.Queue[Json] = asyncio.Queue(_MAX_OUTBOX)
        self._spawn(self._empty_outbox())

    async def close(self) -> None:
        self.is_established = False
        try:
            if isinstance(self.failure, SessionExpired) and self._calls:
                # Each is about to meet its own 404, which makes it safe to repeat.
                outcomes = [call.outcome for call in self._calls.values()]
                await asyncio.wait(outcomes, timeout=_LINGER_SECONDS)
            elif self.failure is None:
                for call in list(self._calls.values()):
                    self.abandon(call, ConnectionLost("the client was closed"))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._outbox.join(), _LINGER_SECONDS)
        finally:
            self.lose(ConnectionLost("the connection was closed"))
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self.transport.close()

    # Sending

    async def request(
        self,
        method: str,
        params: Json | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Json:
        call, timeout = self.start(method, params, headers), timeout or self.timeout
        try:
            await asyncio.wait([call.outcome], timeout=timeout)
        finally:
            late = RequestTimeout(f"no answer to {method} within {timeout:g} s{call.hint}")
            self.abandon(call, late)
        outcome = call.outcome.result()
        if isinstance(outcome, ClientError):
            raise outcome
        return outcome

    def start(
        self, method: str, params: Json | None, headers: Mapping[str, str] | None = None
    ) -> Call:
        if self.failure:
            raise copy.copy(self.failure)
        if self.revision.modern:
            ours = {
                meta.PROTOCOL_VERSION: self.revision.name,
                meta.CLIENT_CAPABILITIES: {},
                meta.CLIENT_INFO: CLIENT_INFO,
            }
            params = {**(params or {}), "_meta": ours}
        call = Call(next(self._ids), method, asyncio.get_running_loop().create_future())
        message = jsonrpc.request(call.id, method, params)
        if fault := validation.fault_in(message, self.revision):
            raise ValueError(f"not a valid {method} request: {fault}")
        orjson.dumps(message)  # what JSON cannot hold is the caller's TypeError, here and now
        self._calls[call.id] = call
        call.sending = self._spawn(self._send(call, message, headers or {}))
        return call

    def abandon(self, call: Call, outcome: Json | ClientError) -> None:
        """Stop waiting for a call, and tell the server so. Does nothing if it has ended."""
        if call.outcome.done():
            return
        self.settle(call, outcome)
        if call.sending:
            call.sending.cancel()
        closing_says_it = self.revision.modern and self.transport.stream_per_request
        if call.was_sent and not closing_says_it and call.method not in _NEVER_CANCELLED:
            self._post(jsonrpc.notification(CANCELLED, {"requestId": call.id}))

    async def send(self, message: Json) -> None:
        """Send a notification or a response."""
        try:
            async with asyncio.timeout(self.timeout):
                await self.transport.send(message, {})
        except TimeoutError:
            what = message.get("method", "a response")
            raise RequestTimeout(f"{what} was not accepted within {self.timeout:g} s") from None

    async def _send(self, call: Call, message: Json, headers: Mapping[str, str]) -> None:
        call.was_sent = True
        try:
            await self.transport.send(message, headers)
        except ClientError as error:
            error.args = (f"{error}{call.hint}",)
            self.settle(call, error)

    def _post(self, message: Json) -> None:
        if self.failure:
            return
        try:
            self._outbox.put_nowait(message)
        except asyncio.QueueFull:
            self.lose(InvalidMessage(f"the server is owed more than {_MAX_OUTBOX} messages"))

    async def _empty_outbox(self) -> None:
        while True:
            message = await self._outbox.get()
            try:
                await self.send(message)
            except ClientError as error:
                _log.info("could not send %s: %s", show(message), error)
            self._outbox.task_done()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def settle(self, call: Call, outcome: Json | ClientError) -> None:
        if self._calls.pop(call.id, None) is None:
            return
        call.outcome.set_result(outcome)
        if (sending := call.sending) and not sending.done():
            # The stream should end now, and is read to its end, but that may never come.
            timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, sending.cancel)
            sending.add_done_callback(lambda _: timer.cancel())

    # Receiving: the transport's side

    def awaits(self, request_id: RequestId) -> bool:
        return request_id in self._calls

    def interrupt(self, reason: str, *, lasting: bool = False) -> None:
        self._legacy_changes.interrupt(reason, lasting=lasting)

    def expire(self) -> None:
        self._fail(SessionExpired())

    def lose(self, error: ClientError) -> None:
        self._fail(error)
        for call in list(self._calls.values()):
            self.settle(call, error)
        for task in self._tasks:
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
            elif "method" not in message:
                self._take_response(message)
            elif jsonrpc.classify(message) is Kind.REQUEST:
                self._take_request(message)
            elif fault := validation.fault_in(message, self.revision):
                self._skip(fault)
            else:
                self._take_notification(message)

    def _take_response(self, message: Json) -> None:
        call = self._call_named(message.get("id"))
        if call is None:
            self._skip(f"a response to no request in flight: {show(message)}")
            return
        if call.method == "initialize":
            # At once, since the very next frame is already in the agreed revision.
            self.revision = validation.revision_offered(message) or self.revision
        if fault := validation.fault_in_response(message, self.revision, call.method):
            self.settle(call, InvalidMessage(f"invalid answer to {call.method}: {fault}"))
        elif "error" in message:
            self.settle(call, ServerError(message["error"]))
        else:
            self.settle(call, message["result"])

    def _take_request(self, message: Json) -> None:
        request_id = jsonrpc.readable_id(message)
        if self.revision.modern or request_id is None:
            self._skip(f"a request that may not be answered: {show(message)}")  # c.body
            return
        if fault := validation.fault_in(message, self.revision):
            failure = ProtocolError(errors.INVALID_REQUEST, fault)
        elif message["method"] == "ping":
            self._post(jsonrpc.result(request_id, {}))
            return
        else:  # we declare no capabilities
            failure = ProtocolError(errors.METHOD_NOT_FOUND, "method not found")
        self._post(jsonrpc.error(request_id, failure, self.revision))

    def _take_notification(self, message: Json) -> None:
        method, params = message["method"], message.get("params", {})
        if self.revision.modern:
            tag = meta.of(message).get(meta.SUBSCRIPTION_ID)  # c.correlate
            call = self._call_named(params.get("requestId") if method == CANCELLED else tag)
            if call and call.on_notification:
                call.on_notification(message)
            elif changes.from_notification(method, params):
                self._skip(f"{method} for no open subscription")
        elif change := changes.from_notification(method, params):
            if change in self.legacy_interests:
                try:
                    self._legacy_changes.put(change)
                except SubscriptionLost as overflow:
                    self.interrupt(str(overflow))
            else:
                self._skip(f"an update that was not asked for: {show(params)}")

    def _call_named(self, request_id: Any) -> Call | None:
        # To a dict, true is the same key as 1.
        return self._calls.get(request_id) if jsonrpc.is_id(request_id) else None

    def _skip(self, reason: str) -> None:
        _log.info("skipped a frame: %s", reason)
        for call in self._calls.values():
            call.hint = f" (skipped a frame: {reason})"
