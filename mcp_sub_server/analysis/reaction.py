"""Whether a client read because it was told of an update, or only happened to read then."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from mcp_sub_server.analysis.clients import events
from mcp_sub_server.protocol.changes import ResourceUpdated, audience
from mcp_sub_server.scenarios.review import URI
from mcp_sub_server.trace.records import Record

# A probe keeps the update back until the client has not read for at least this long.
MIN_WAIT_SECONDS = 1.5
# A later read is no reaction to the update.
SOON_SECONDS = 1.5
# Too narrow a target for a timer to hit, when the moment is random.
AT_ONCE_SECONDS = 0.03
# The most that counts with no second trial to back it.
PROMPT_SECONDS = 0.5

_HEARS = {
    change.uri for change in audience(ResourceUpdated(URI)) if type(change) is ResourceUpdated
}


def is_subscription(record: Record) -> bool:
    """To the review. A listen for list changes alone is none."""
    event = record.fields.get("event")
    if event == "subscriptions/listen":
        return not _HEARS.isdisjoint(record.fields.get("uris", ()))
    return event == "resources/subscribe" and record.fields.get("uri") in _HEARS


def is_read(record: Record) -> bool:
    return record.fields.get("event") == "resources/read" and record.fields.get("uri") == URI


def is_update(record: Record) -> bool:
    """The notification, as it went out to a client."""
    fields = record.fields
    return record.kind == "out" and (fields.get("method"), fields.get("uri")) == (
        ResourceUpdated.method,
        URI,
    )


def unscripted(records: Sequence[Record]) -> Sequence[Record]:
    """What came before the stand-in model asked for the new text."""
    asked = events(records, "model/reread")
    return [record for record in records if record.n < asked[0].n] if asked else records


@dataclass(frozen=True, slots=True)
class Reaction:
    update: Record
    # The first read after it, if that found the new version.
    read: Record | None
    # How long the subscriber had gone without reading when the update was sent.
    quiet: float
    # The longest that it was seen to wait between two reads of its own accord.
    rhythm: float

    @property
    def delay(self) -> float:
        return self.read.time - self.update.time if self.read else float("inf")

    @property
    def polling(self) -> bool:
        return self.rhythm > 0 and self.quiet <= 1.5 * self.rhythm

    @property
    def convincing(self) -> bool:
        return not self.polling and self.delay <= min(self.quiet / 4, PROMPT_SECONDS)

    @property
    def needs_second_trial(self) -> bool:
        """A slow follower and a lucky timer look alike, until the update comes at another time."""
        possible = self.quiet >= MIN_WAIT_SECONDS and self.delay <= SOON_SECONDS
        return possible and (self.polling or self.delay > AT_ONCE_SECONDS)

    def repeated_by(self, second: "Reaction") -> bool:
        """Whether the client outwaited its supposed timer, and then was about as quick."""
        outwaited = second.quiet > 1.25 * (self.quiet + self.delay)
        return outwaited and second.delay <= min(self.delay + PROMPT_SECONDS, SOON_SECONDS)


def reactions(records: Sequence[Record]) -> list[Reaction]:
    """One for each update that was sent after a subscription."""
    # What the client did before the first update, and after each.
    stretches: list[list[Record]] = [[]]
    updates: list[Record] = []
    for record in unscripted(records):
        # Two streams that each carry the update are still one update.
        if is_update(record) and stretches[-1]:
            updates.append(record)
            stretches.append([])
        elif is_subscription(record) or (is_read(record) and (updates or stretches[-1])):
            stretches[-1].append(record)
    return [
        _reaction(update, before, [record for record in after if is_read(record)])
        for update, (before, after) in zip(updates, pairwise(stretches), strict=True)
    ]


def _reaction(update: Record, before: list[Record], reads: list[Record]) -> Reaction:
    # A client that is run again starts afresh, at its new subscription.
    start = next((it for it in before if is_subscription(it)), before[0])
    earlier = [it for it in before if it.n >= start.n and is_read(it)]
    last = earlier[-1] if earlier else start
    gaps = _gaps(earlier)
    if reads:
        # Later reads have many causes, such as a stream's end. Only the same beat is telling.
        beat = reads[0].time - last.time
        gaps += [gap for gap in _gaps(reads) if abs(gap - beat) <= beat / 10]
    read = reads[0] if reads and reads[0].fields.get("version", 1) > 1 else None
    return Reaction(update, read, update.time - last.time, max(gaps, default=0))


def _gaps(reads: list[Record]) -> list[float]:
    return [later.time - earlier.time for earlier, later in pairwise(reads)]
