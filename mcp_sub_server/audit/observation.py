"""What an audit saw in one era, before any of it is graded."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision


@dataclass(frozen=True, slots=True)
class ContentRead:
    """The answer to one read. Two are equal if they have the same content."""

    # Of the contents or, for a refused read, of the error's code.
    digest: bytes
    excerpt: str = field(compare=False)
    record: int = field(compare=False)
    was_refused: bool = field(compare=False, default=False)


class ReceivedUpdate(NamedTuple):
    record: int
    # As the server sent them, so of any type.
    uri: Any
    subscription_id: Any
    names_the_resource: bool
    # It has the id of our listen. In the legacy era each update is ours.
    is_ours: bool

    @property
    def matches(self) -> bool:
        """A client would read the resource again."""
        return self.names_the_resource and self.is_ours


class SubscriptionAnswer(NamedTuple):
    """How a subscribe, a listen or an unsubscribe was answered."""

    record: int
    # Why the server did not agree, if it did not.
    refusal: str = ""
    # No acknowledgment came, though updates still may.
    is_unacknowledged: bool = False


@dataclass(frozen=True, slots=True)
class ObservedChange:
    """One change, as one subscriber saw it."""

    before: ContentRead
    after: ContentRead
    # All that arrived since the change began.
    updates: list[ReceivedUpdate]
    # The read that was sent as the last update that counts arrived.
    read_on_update: ContentRead | None = None
    # False if the content went on changing by itself.
    is_steady: bool = True
    # Why no update could come, if the subscription or its stream had ended.
    interruption: str = ""
    # A read on some update differed from `before`, even if `after` does not.
    was_seen_changing: bool = False
    # No update came in time, but one came after the audit had read the new content.
    was_announced_late: bool = False

    @property
    def happened(self) -> bool:
        return self.was_seen_changing or self.after != self.before

    @property
    def matching_updates(self) -> list[ReceivedUpdate]:
        return [update for update in self.updates if update.matches]

    @property
    def was_followed(self) -> bool:
        """A client that reads on each update ends up with the final content."""
        return bool(self.matching_updates) and self.is_steady and self.read_on_update == self.after


@dataclass(slots=True)
class EraObservation:
    """It is filled in as the audit goes. What the audit did not reach stays None."""

    uri: str
    # How long an update was waited for.
    timeout: float
    revision: Revision
    transport: str | None = None
    capabilities: Json | None = None
    subscribed: SubscriptionAnswer | None = None
    first_read: ContentRead | None = None
    # The changes made while subscribed. They end with the first that a client would miss.
    changes: list[ObservedChange] = field(default_factory=list)
    made_all_changes: bool = False
    # The second subscriber's view of those changes, and of the one after the first has left.
    second_refusal: str = ""
    second_changes: list[ObservedChange] = field(default_factory=list)
    second_later_change: ObservedChange | None = None
    unsubscribed: SubscriptionAnswer | None = None
    later_change: ObservedChange | None = None
    # Why the audit ended early.
    stopped: str = ""
    # It ended because the server stopped answering properly.
    server_failed: bool = False
    # The handshake failed in a way that does not show whether the server speaks this era.
    era_is_unknown: bool = False

    @property
    def last_change(self) -> ObservedChange | None:
        """The last attempt that changed the content, or else the first attempt."""
        real = [change for change in self.changes if change.happened]
        return real[-1] if real else next(iter(self.changes), None)

    @property
    def declares_subscribe(self) -> bool:
        resources = (self.capabilities or {}).get("resources")
        return isinstance(resources, dict) and resources.get("subscribe") is True
