"""What a connection and its transport ask of each other."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Protocol

from mcp_sub_server.client.errors import ClientError
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.protocol.revisions import Revision

MAX_MESSAGE_BYTES = 32 * 2**20


class Receiver(Protocol):
    """No method here waits or raises, so nothing that a caller does can stall the reading."""

    revision: Revision

    def receive(self, frame: bytes) -> None:
        """Take one frame, which has not been parsed or checked."""

    def awaits(self, request_id: RequestId) -> bool:
        """Whether that request still lacks its answer."""

    def interrupt(self, reason: str, *, lasting: bool = False) -> None:
        """Note that notifications may have been missed, or if `lasting` cannot come at all."""

    def expire(self) -> None:
        """Note that the server no longer knows the session."""

    def lose(self, error: ClientError) -> None:
        """Note that the connection is of no more use."""


class Transport(ABC):
    name: str
    # Each request has a stream of its own. In the modern era, closing it is the cancellation.
    stream_per_request = False

    @abstractmethod
    async def open(self, receiver: Receiver) -> None: ...

    @abstractmethod
    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        """Send one message. If its answer has a stream of its own, read that to the end."""

    async def initialized(self) -> None:  # noqa: B027
        """Called once a legacy handshake is complete."""

    @abstractmethod
    async def close(self) -> None: ...
