"""Signals let a request reach work that began on another connection, or on another replica."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mcp_sub_server.protocol.jsonrpc import Json, RequestId


def address(topic: str, session_id: str, key: RequestId = "") -> str:
    # The id 1 is not "1", but it is 1.0.
    return f"{topic}/{session_id}/{repr(key) if isinstance(key, str) else int(key)}"


class Signals:
    """A signal is an object whose `to` is an address. One that nobody waits for is dropped."""

    def __init__(self) -> None:
        self._handlers: dict[str, list[Callable[[Json], object]]] = {}

    @contextmanager
    def handle(self, to: str, handler: Callable[[Json], object]) -> Iterator[None]:
        """Within the `with` block, call `handler` for each signal to this address."""
        handlers = self._handlers.setdefault(to, [])
        handlers.append(handler)
        try:
            yield
        finally:
            handlers.remove(handler)
            if not handlers:
                del self._handlers[to]

    def deliver(self, signal: Json) -> None:
        """The newest handler is called first."""
        for handler in self._handlers.get(signal["to"], [])[::-1]:
            handler(signal)
