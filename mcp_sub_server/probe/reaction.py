"""Whether a client read because it was notified of an update, or only happened to read then."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from mcp_sub_server.protocol.changes import ResourceUpdated, matching_interests
from mcp_sub_server.rules.clients import events
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.trace.records import Record

# A probe delays the update until the client has not read for at least this long.
MIN_WAIT_SECONDS = 1.5
# A later read is no reaction to the update.
SOON_SECONDS = 1.5
# A timer is unlikely to fire this soon after an update that comes at a random time.
AT_ONCE_SECONDS = 0.03
# The longest delay that counts as a reaction when there is no second trial.
PROMPT_SECONDS = 0.5

# A subscription to any of these gets the review's updates.
_COVERING_URIS = {
    change.uri
    for change in matching_interests(ResourceUpdated(URI))
    if type(change) is ResourceUpdated
}


def is_subscription(record: Record) -> bool:
    """Whether it subscribes to the review. A listen for list changes alone does not."""
    event = record.fields.get("event")
    if event == "subscriptions/listen":
        return not _COVERING_URIS.isdisjoint(record.fields.get("uris", ()))
    return event == "resources/subscribe" and record.fields.get("uri") in _COVERING_URIS


def is_read(record: Record) -> bool:
    return record.fields.get("event") == "resources/read" and record.fields.get("uri") == URI


def is_update(record: Record) -> bool:
    """Whether it is the review's update notification, as written to a client."""
    fields = record.fields
    return record.kind == "out" and (fields.get("method"), fields.get("uri")) == (
        ResourceUpdated.method,
        URI,
    )


def before_scripted_read(records: Sequence[Record]) -> Sequence[Record]:
    """The records before the stand-in model asked for the new text, which is no reaction."""
    asked = events(records, "model/reread")
    return [record for record in records if record.n < asked[0].n] if asked else records


@dataclass(frozen=True, slots=True)
class Reaction:
    update: Record
    # The first read after it, if that found the new version.
    read: Record | None
    # How long the subscriber had gone without reading when the update was sent.
    quiet: float
    # The longest time between two reads that nothing prompted. 0 if there were no such two.
    poll_interval: float

    @property
    def delay(self) -> float:
        return self.read.time - self.update.time if self.read else float("inf")

    @property
    def polling(self) -> bool:
        return self.poll_interval > 0 and self.quiet <= 1.5 * self.poll_interval

    @property
    def convincing(self) -> bool:
        """Whether the read came too soon after the update to be a coincidence."""
        return not self.polling and self.delay <= min(self.quiet / 4, PROMPT_SECONDS)

    @property
    def needs_second_trial(self) -> bool:
        """A slow reaction looks like a timer, until the update is sent at another time."""
        possible = self.quiet >= MIN_WAIT_SECONDS and self.delay <= SOON_SECONDS
        return possible and (self.polling or self.delay > AT_ONCE_SECONDS)

    def repeated_by(self, second: "Reaction") -> bool:
        """Whether it waited longer than that timer would allow, and then read about as soon."""
        waited_longer = second.quiet > 1.25 * (self.quiet + self.delay)
        return waited_longer and second.delay <= min(self.delay + PROMPT_SECONDS, SOON_SECONDS)


def reactions(records: Sequence[Record]) -> list[Reaction]:
    """One for each update that was sent after a subscription."""
    # The client's subscriptions and reads before the first update, and after each.
    periods: list[list[Record]] = [[]]
    updates: list[Record] = []
    for record in before_scripted_read(records):
        # Two streams that each carry the update are still one update.
        if is_update(record) and periods[-1]:
            updates.append(record)
            periods.append([])
        elif is_subscription(record) or (is_read(record) and (updates or periods[-1])):
            periods[-1].append(record)
    endings = _streams_ended_by_the_server(records)
    return [
        _reaction(update, before, [record for record in after if is_read(record)], endings)
        for update, (before, after) in zip(updates, pairwise(periods), strict=True)
    ]


def _streams_ended_by_the_server(records: Sequence[Record]) -> list[int]:
    """The numbers of the records that end a stream for updates, in order."""
    streams = {it.wire for it in events(records, "subscriptions/listen", "stream/open")}
    return [
        it.n
        for it in records
        if (it.kind == "close" and it.wire in streams and it.fields.get("by") == "server")
        or (it.fields.get("event") == "subscriptions/end" and it.fields.get("how") != "client")
    ]


def _reaction(
    update: Record, before: list[Record], reads: list[Record], endings: list[int]
) -> Reaction:
    # A client that is run again starts afresh, at its new subscription.
    start = next((it for it in before if is_subscription(it)), before[0])
    earlier = [it for it in before if it.n >= start.n and is_read(it)]
    last = earlier[-1] if earlier else start
    intervals = _unprompted_intervals(earlier, endings)
    if reads:
        # Later reads have many causes. They suggest a timer only if they keep the same interval.
        interval = reads[0].time - last.time
        later = _unprompted_intervals(reads, endings)
        intervals += [it for it in later if abs(it - interval) <= interval / 10]
    read = reads[0] if reads and reads[0].fields.get("version", 1) > 1 else None
    return Reaction(update, read, update.time - last.time, max(intervals, default=0))


def _unprompted_intervals(reads: list[Record], endings: list[int]) -> list[float]:
    """A client that has lost its stream is right to read again, as it may have missed an update."""
    return [
        later.time - earlier.time
        for earlier, later in pairwise(reads)
        if bisect(endings, earlier.n) == bisect(endings, later.n)
    ]
