"""What all the connections of a server may hold together."""

import sys

# A request of this size is always let in. It is more than nearly any needs.
FREE_BYTES = 32 * 2**10
# Of larger requests, from their first byte until they are answered.
MAX_HELD_BYTES = 128 * 2**20
# For requests beside the streams, so that a server full of streams can still be driven.
_SPARE_CONNECTIONS = 4096
# For the files that we open, and for telling a client that there is no room.
_SPARE_DESCRIPTORS = 64


class Capacity:
    def __init__(self, max_streams: int, max_body_bytes: int) -> None:
        self.max_connections = min(max_streams + _SPARE_CONNECTIONS, _descriptors())
        self.connections = 0
        self.max_held_bytes = max(MAX_HELD_BYTES, 2 * max_body_bytes)
        self.held_bytes = 0


def _descriptors() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - _SPARE_DESCRIPTORS
