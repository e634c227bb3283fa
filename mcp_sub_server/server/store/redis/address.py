"""A Redis URL. It may hold a password, so no message quotes it, or what Redis says to it."""

import os
import socket
import ssl
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection

from mcp_sub_server.server.store.base import StoreUnavailable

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
