"""One unbroken period of contact with Redis: a connection for calls, and one for events.

Each call runs one operation of the Lua script in lua/. Calls are carried out in the order in which
they were made. Each is answered only once the events up to it have been handed on, so a replica
never acts on a state whose announcement it has yet to receive. Anything that would break this order
closes the link.

The Redis URL may hold a password, so no error message quotes it, or what Redis says to it.
"""

import asyncio
import os
import secrets
import socket
import ssl
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson
from redis import exceptions
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, RedisError, ResponseError

from mcp_sub_server.server.store import base
from mcp_sub_server.server.store.base import StoreUnavailable

# The version of the format: of the keys, their values and the events.
PREFIX = "mcp-sub-server:v1:"
# Keys outlive the last replica by between one and two of these.
KEEP_SECONDS = 3600
# A replica that is silent for this long counts as dead.
LEASE_SECONDS = 5

_PARTS = ("keys", "sessions", "runs", "store", "main")


def script_source() -> str:
    constants = {
        "PREFIX": PREFIX,
        "SHARED": base.SHARED,
        "DEFAULT_RUN": base.DEFAULT_RUN,
        "KEEP_MS": KEEP_SECONDS * 1000,
        "LEASE_MS": LEASE_SECONDS * 1000,
        "MAX_TRACE_RECORDS": base.MAX_TRACE_RECORDS,
        "MAX_TRACE_BYTES": base.MAX_TRACE_BYTES,
        "MAX_REPLAY_EVENTS": base.MAX_REPLAY_EVENTS,
        "MAX_REPLAY_BYTES": base.MAX_REPLAY_BYTES,
        "MAX_REMEMBERED_IDS": base.MAX_REMEMBERED_IDS,
        "MAX_TAKEN_CHANGES": base.MAX_TAKEN_CHANGES,
        "MAX_WAITING_CHANGES": base.MAX_WAITING_CHANGES,
    }
    lines = [f"local {name} = {value!r}" for name, value in constants.items()]
    lines.append("local CHANNEL, REPLICA = ARGV[1], ARGV[2]")
    folder = files("mcp_sub_server.server.store.redis") / "lua"
    return "\n".join(lines + [(folder / f"{part}.lua").read_text("utf-8") for part in _PARTS])


_FORM = (
    "the Redis URL must be redis://[user:password@]host[:port][/db], the same with rediss://,"
    " or unix:///path; percent-encode any of / ? # @ & in a password"
)
_REASONS = (
    (exceptions.AuthenticationError, "the user or password is wrong or missing"),
    (exceptions.NoPermissionError, "the user lacks a permission"),
    (exceptions.BusyLoadingError, "it is loading its data"),
    (exceptions.ReadOnlyError, "it is a read-only replica"),
    (exceptions.OutOfMemoryError, "it is out of memory"),
    (exceptions.InvalidResponse, "what answers there is not Redis"),
    (exceptions.NoScriptError, "its scripts were flushed"),
    (TimeoutError, "it does not answer"),
)


class Address:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            # `Link` has its own timeouts, and never retries: a call must not be carried out twice.
            self._pool = ConnectionPool.from_url(
                url, protocol=2, socket_timeout=None, socket_connect_timeout=None
            )
            self.connection()  # which refuses an unknown option
            options = self._pool.connection_kwargs
            where = options.get("path") or f"{options['host']}:{options.get('port', 6379)}"
            # A stray delimiter would make a part of the password pass for the host.
            if parts.fragment or "@" in parts.path + parts.query:
                raise ValueError
            self.database = int(options.get("db", 0 if "path" in options else parts.path[1:] or 0))
        except (ValueError, TypeError, KeyError, exceptions.RedisError):
            raise StoreUnavailable(_FORM) from None
        self._where = where

    def connection(self) -> AbstractConnection:
        connection: AbstractConnection = self._pool.make_connection()  # type: ignore[no-untyped-call]
        return connection

    def unavailable(self, cause: BaseException | str) -> StoreUnavailable:
        reason = cause if isinstance(cause, str) else _reason(cause)
        return StoreUnavailable(f"Redis at {self._where} is unavailable: {reason}")


def _reason(error: BaseException) -> str:
    for kind, reason in _REASONS:
        if isinstance(error, kind):
            return reason
    if isinstance(error, exceptions.ResponseError):
        # Redis repeats the arguments of a command that it does not know, in quotes.
        return "it answered: " + str(error).partition("'")[0].partition("`")[0].strip()
    cause = error if isinstance(error, OSError) else error.__context__
    if isinstance(cause, socket.gaierror):
        return "the host is unknown"
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed: {cause.reason}"
    if isinstance(cause, OSError):
        return os.strerror(cause.errno).lower() if cause.errno else "the connection failed"
    if isinstance(error, exceptions.ConnectionError):
        return "it closed the connection"
    return f"its answer cannot be read ({type(error).__name__})"


# How long Redis may leave calls without any answer.
PATIENCE_SECONDS = 3.0
MAX_WAITING_CALLS = 100_000
MAX_WAITING_BYTES = 64 * 2**20
_BATCH = 256
_TICKS = 12

Argument = bytes | str | int | float


class _QueuedCall(NamedTuple):
    arguments: list[bytes]
    size: int
    answer: asyncio.Future[Any]


class Link:
    def __init__(self, address: Address, on_event: Callable[..., None]) -> None:
        self.id = secrets.token_hex(8)
        self.ended = asyncio.Event()
        self.failure = address.unavailable("the server is stopping")
        self.waiting_bytes = 0
        self._address = address
        self._on_event = on_event
        # Channels, unlike keys, are common to all of a server's databases.
        self._channel = f"{PREFIX}events:{address.database}"
        self._calls, self._events = address.connection(), address.connection()
        self._waiting: deque[_QueuedCall] = deque()
        self._has_calls, self._has_received = asyncio.Event(), asyncio.Event()
        self._last_event = 0
        self._silent_ticks = 0
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self, former_id: str) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._events.send_command("SUBSCRIBE", self._channel)
                await self._events.read_response()
                await self._calls.send_command("SCRIPT", "LOAD", script_source())
                sha = await self._calls.read_response()
                self._head = ("EVALSHA", sha, 0, self._channel, self.id)
                await self._calls.send_command(*self._head, "join", former_id)
                self._last_event, _ = await self._read()
        except (RedisError, OSError) as error:
            self.end(error)
            raise self.failure from None
        for work in (self._send_calls, self._receive_events, self._watch):
            self.keep_doing(work)

    def keep_doing(self, work: Callable[[], Awaitable[None]]) -> None:
        """Repeat `work` for as long as the link lasts. If it fails, the link ends."""

        async def repeat() -> None:
            try:
                while not self.ended.is_set():
                    await work()
            except Exception as error:
                self.end(error)

        self._tasks.append(asyncio.create_task(repeat()))

    def end(self, cause: BaseException | str) -> None:
        if self.ended.is_set():
            return
        known = isinstance(cause, StoreUnavailable)
        self.failure = StoreUnavailable(str(cause)) if known else self._address.unavailable(cause)
        self.ended.set()
        for task in self._tasks:
            task.cancel()
        while self._waiting:
            _fail(self._waiting.popleft().answer, self.failure)

    async def close(self) -> None:
        self.end(self.failure)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for connection in (self._calls, self._events):
            with suppress(RedisError, OSError):
                await connection.disconnect(nowait=True)

    def call(self, operation: str, *arguments: Argument) -> asyncio.Future[Any]:
        """Queue an operation of the script. It goes ahead even if nobody awaits the answer."""
        answer = asyncio.get_running_loop().create_future()
        encoded = [_encode(argument) for argument in (operation, *arguments)]
        size = sum(map(len, encoded))
        if len(self._waiting) >= MAX_WAITING_CALLS or self.waiting_bytes > MAX_WAITING_BYTES:
            self.end("it does not keep up")
        if self.ended.is_set():
            _fail(answer, self.failure)
        else:
            self._waiting.append(_QueuedCall(encoded, size, answer))
            self.waiting_bytes += size
            self._has_calls.set()
        return answer

    async def _read(self) -> Any:
        return await self._calls.read_response()

    async def _send_calls(self) -> None:
        await self._has_calls.wait()
        count = min(len(self._waiting), _BATCH)
        if count == len(self._waiting):
            self._has_calls.clear()
        commands = [(*self._head, *self._waiting[i].arguments) for i in range(count)]
        await self._calls.send_packed_command(self._calls.pack_commands(commands))
        for _ in range(count):
            await self._answer(self._waiting[0].answer)
            self.waiting_bytes -= self._waiting.popleft().size
            self._silent_ticks = 0

    async def _answer(self, answer: asyncio.Future[Any]) -> None:
        try:
            last_event, result = await self._read()
        except NoScriptError:
            raise
        except ResponseError as error:
            if "FORGOTTEN" in str(error):
                raise self._address.unavailable("it has forgotten this replica") from None
            _fail(answer, self._address.unavailable(error))
            return
        while self._last_event < last_event:
            self._has_received.clear()
            await self._has_received.wait()
        if not answer.done():
            answer.set_result(result)

    async def _receive_events(self) -> None:
        message: Any = await self._events.read_response()
        number, *event = orjson.loads(message[2])
        if number > self._last_event + 1:
            raise self._address.unavailable("some of its events were lost")
        if number > self._last_event:  # or else it is from before we joined
            self._last_event = number
            self._on_event(number, *event)
            self._has_received.set()

    async def _watch(self) -> None:
        # Counting ticks, not seconds, keeps a pause of our own from being blamed on Redis.
        await asyncio.sleep(PATIENCE_SECONDS / _TICKS)
        self._silent_ticks = self._silent_ticks + 1 if self._waiting else 0
        if self._silent_ticks > _TICKS:
            raise TimeoutError


def _encode(argument: Argument) -> bytes:
    # An id from a header or a path may hold bytes that are not UTF-8.
    return argument if isinstance(argument, bytes) else str(argument).encode(errors="surrogatepass")


def _fail(answer: asyncio.Future[Any], failure: StoreUnavailable) -> None:
    if not answer.done():
        answer.set_exception(StoreUnavailable(*failure.args))
        answer.exception()  # so that asyncio does not complain if nobody awaits it
