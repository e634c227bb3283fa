"""A limit on how often something happens (tool.safety)."""

import time

from mcp_sub_server.protocol.errors import limit_reached


class RateLimit:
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
