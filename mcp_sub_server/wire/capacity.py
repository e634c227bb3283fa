"""Limits on the number of connections, and on the memory that they use together."""

import sys
from collections.abc import Callable

# A request of up to this size is always admitted. Nearly all are smaller.
FREE_BYTES = 32 * 2**10
# The bytes of all larger requests together, from their first byte until they are answered.
MAX_HELD_BYTES = 128 * 2**20
# The bytes of all output that clients have yet to read.
MAX_WAITING_BYTES = 256 * 2**20
# For requests beside the streams, so that a server full of streams still answers its control API.
_SPARE_CONNECTIONS = 4096
# For the files that we open, and for telling a client that there is no room.
_SPARE_DESCRIPTORS = 64


class Capacity:
    def __init__(self, max_streams: int, max_body_bytes: int) -> None:
        self.max_connections = min(max_streams + _SPARE_CONNECTIONS, _descriptors())
        self.connections = 0
        self.max_held_bytes = max(MAX_HELD_BYTES, 2 * max_body_bytes)
        self.held_bytes = 0
        # How to drop each connection whose output is waiting, and its size. The oldest is first.
        self._waiting: dict[Callable[[], None], int] = {}
        self._waiting_bytes = 0

    def start_waiting(self, drop: Callable[[], None], size: int) -> None:
        """Past the bound, the connections whose output has waited longest are dropped."""
        self._waiting_bytes += size
        while self._waiting and self._waiting_bytes > MAX_WAITING_BYTES:
            drop_oldest = next(iter(self._waiting))
            self.stop_waiting(drop_oldest)
            drop_oldest()
        self._waiting[drop] = size

    def stop_waiting(self, drop: Callable[[], None]) -> None:
        self._waiting_bytes -= self._waiting.pop(drop, 0)


def _descriptors() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - _SPARE_DESCRIPTORS
