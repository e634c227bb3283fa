"""What the user of a client has chosen. The options apply to each of its connections."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import ALL, Revision
from mcp_sub_server.trace.recorder import Recorder

# Takes the params of `elicitation/create`, and returns its result.
ElicitationHandler = Callable[[Json], Awaitable[Json]]
# Takes the params of `notifications/progress`.
ProgressHandler = Callable[[Json], None]


@dataclass(frozen=True, slots=True)
class Options:
    # Oldest first.
    revisions: Sequence[Revision] = ALL
    headers: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 30
    on_elicitation: ElicitationHandler | None = None
    recorder: Recorder | None = None

    def capabilities(self, revision: Revision) -> Json:
        """What the client declares to a server of this revision."""
        if self.on_elicitation is None or not revision.elicitation:
            return {}
        # Before modes had names, an empty object meant forms.
        return {"elicitation": {"form": {}} if revision.rich_forms else {}}
