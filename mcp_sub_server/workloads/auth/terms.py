"""What a case of this workload can say besides its faults. It is the case's `serves`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mcp_sub_server.faults.rewrite import Effect
from mcp_sub_server.protocol.jsonrpc import Json

# A point: the response to resources/read.
RESOURCE_READ = "resource_read"
END_STREAMS = Effect("end streams")


@dataclass(frozen=True)
class Terms:
    # Settings of the protected run: see `server/oauth/settings.py`.
    oauth: Json = field(default_factory=dict)
    # More members for an adapter's `connect`, such as a client id.
    connect: Json = field(default_factory=dict)
    # Each call or update gives the next version of the text. This one is the last.
    versions: int = 3
    # What the first text asks of the client: see `caller.py`.
    then: Json = field(default_factory=dict)

    # How often a client may send its user to the browser.
    sign_ins: int = 1
    # Steps that it must not take, and should. Each has words for it as its `action`, and else
    # members of an `oauth/...` event. A member that is a list need only have the value.
    forbids: Json = field(default_factory=dict)
    requires: Json = field(default_factory=dict)
    # Rules that the case itself may lead a client to break.
    excuses: Sequence[str] = ()
