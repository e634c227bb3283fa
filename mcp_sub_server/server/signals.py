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
        self._readers: dict[str, list[Callable[[Json], object]]] = {}

    @contextmanager
    def open(self, to: str, reader: Callable[[Json], object]) -> Iterator[None]:
        readers = self._readers.setdefault(to, [])
        readers.append(reader)
        try:
            yield
        finally:
            readers.remove(reader)
            if not readers:
                del self._readers[to]

    def deliver(self, signal: Json) -> None:
        """The newest reader is called first."""
        for reader in self._readers.get(signal["to"], [])[::-1]:
            reader(signal)
