"""What the user of a client has chosen. The options apply to each of its connections."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field

from mcp_sub_server.client.oauth.authorizer import Authorizer
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import ALL, Revision
from mcp_sub_server.trace.recorder import Recorder

# Takes the params of a server's request, and returns its result.
Handler = Callable[[Json], Awaitable[Json]]
# Takes the params of `notifications/progress`.
ProgressHandler = Callable[[Json], None]
# Takes the method and the params of a notification.
NotificationHandler = Callable[[str, Json], None]


@dataclass(frozen=True, slots=True)
class RequestOptions:
    # In place of the client's.
    timeout: float | None = None
    on_progress: ProgressHandler | None = None
    # For a tool call: the arguments that are mirrored, and whether the tool may run twice.
    headers: Mapping[str, str] = field(default_factory=dict)
    is_idempotent: bool = False


@dataclass(slots=True)
class ClientOptions:
    # Oldest first.
    revisions: Sequence[Revision] = ALL
    headers: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 30
    on_elicitation: Handler | None = None
    recorder: Recorder | None = None
    _: KW_ONLY
    on_url_elicitation: Handler | None = None
    on_sampling: Handler | None = None
    on_notification: NotificationHandler | None = None
    authorizer: Authorizer | None = None
    # These two may change while the client is open.
    roots: Sequence[str] | None = None
    log_level: str | None = None

    def deadline(self, seconds: float) -> AbstractAsyncContextManager[object]:
        """Like `asyncio.timeout`, but the time that the user takes to sign in does not count."""
        return self.authorizer.deadline(seconds) if self.authorizer else asyncio.timeout(seconds)

    def capabilities(self, revision: Revision) -> Json:
        """What the client declares to a server of this revision."""
        declared: Json = {}
        if self.on_elicitation and revision.elicitation:
            # Before modes had names, an empty object meant forms.
            declared["elicitation"] = {"form": {}} if revision.url_elicitation else {}
        if self.on_url_elicitation and revision.url_elicitation:
            declared.setdefault("elicitation", {})["url"] = {}
        if self.on_sampling:
            declared["sampling"] = {}
        if self.roots is not None:
            declared["roots"] = {} if revision.modern else {"listChanged": True}
        return declared
