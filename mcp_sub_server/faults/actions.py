"""What a fault can do, besides the steps that any transport takes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire.steps import Step


@dataclass(frozen=True, slots=True)
class Pause:
    """Wait between two writes. The default makes them arrive as two reads, and 0 may not."""

    seconds: float = 0.03


@dataclass(frozen=True, slots=True)
class Ask:
    """Send the client a request, and wait a while for its response."""

    request: Json


@dataclass(frozen=True, slots=True)
class Until:
    """Wait up to `seconds` for one more such event in the trace. For "fault", any one will do."""

    event: str
    seconds: float


@dataclass(frozen=True, slots=True)
class Effect:
    """Change the run itself, such as ending its sessions."""

    do: Callable[[Run], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class StopListening:
    """End a subscription's stream. On stdio, where it has none of its own, it only goes silent."""


# These need a run of our own server. The others can be applied to any server's answer.
RunAction = Ask | Until | Effect | StopListening
Action = Step | Pause | RunAction
