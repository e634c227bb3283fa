"""Bounds on how many things are in use, how often one happens, and how many are remembered."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from mcp_sub_server.protocol.errors import limit_reached


class Quota:
    """A count of things in use, which refuses at its limit."""

    def __init__(self, what: str, limit: int) -> None:
        self._what = what
        self._limit = limit
        self.used = 0

    def take(self) -> None:
        if self.used >= self._limit:
            raise limit_reached(self._what, self._limit)
        self.used += 1

    def give_back(self) -> None:
        self.used -= 1

    @contextmanager
    def hold_one(self) -> Iterator[None]:
        self.take()
        try:
            yield
        finally:
            self.give_back()


class RateLimit:
    """Refuses what happens too often (tool.safety)."""

    def __init__(self, what: str, per_second: int) -> None:
        self._what = what
        self._limit = per_second
        self._since = 0.0
        self._count = 0

    def count(self) -> None:
        now = time.monotonic()
        if now - self._since >= 1:
            self._since, self._count = now, 0
        self._count += 1
        if self._count > self._limit:
            raise limit_reached(self._what, self._limit)


class SeenNames:
    """A set that starts again when it is full."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._names: set[str] = set()

    def add(self, name: str) -> bool:
        """True if the name is new."""
        if name in self._names:
            return False
        if len(self._names) >= self._limit:
            self._names.clear()
        self._names.add(name)
        return True
