"""A wire is what a transport writes to: one HTTP response, or one stdout."""

from typing import Any, Protocol

from mcp_sub_server.wire.steps import Step

# A client that takes no byte for this long, while we have some for it, is dropped.
STALL_SECONDS = 30.0
# So is a client for which this much output is waiting.
MAX_UNSENT_BYTES = 64 * 2**20


class Wire(Protocol):
    id: int

    @property
    def open(self) -> bool:
        """Neither side has ended it."""

    @property
    def congested(self) -> bool:
        """Output is waiting, because the client reads more slowly than we write."""

    def send(self, *steps: Step) -> None:
        """Record and write, without waiting. What is sent after the end is ignored."""

    async def drained(self) -> bool:
        """Wait until all that was sent has left. False if the wire is no longer open."""


class Arrival(Protocol):
    """The request that a wire answers. A fault case uses it to decide whether to fire."""

    # "streamable-http", "http+sse" or "stdio".
    transport: str
    # The HTTP method, or nothing on stdio.
    verb: str

    @property
    def message(self) -> Any:
        """What was posted, once it has been read."""

    @property
    def path(self) -> str: ...

    def header(self, name: str) -> str | None: ...
