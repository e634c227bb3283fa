"""When a client's time is up: so many seconds after its last progress.

Time for which we keep it waiting does not count. Nor does time that it spends computing, or for
which it, or we, had no core.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable

from mcp_sub_server.grading.evidence import HARMLESS_DELAY_SECONDS
from mcp_sub_server.trace.records import Record

TICK_SECONDS = 0.1
# Starting an interpreter, or a build tool before it, is no part of any case.
_START_SECONDS = 30.0
# A longer wait of ours is a stream held open, which the client is meant to leave.
_MAX_EXCUSED_SECONDS = 30
# However busy the client or the machine, the run ends after so many deadlines more.
_MAX_BUSY_DEADLINES = 5

# A client must not earn time by repeating itself. A fault that fires again counts a few times,
# and beyond that for as long as one that stops by itself can last.
_MAX_COUNTED_REPEATS = 2
_MAX_COUNTED_FAULTS, _BRIEF_FAULT_SECONDS = 4, 2.0
_MAX_STEPS = 4096
_NO_PROGRESS = ("ping", "trial/stalled", "trial/overdue", "resources/miss", "fault/unanswered")

_TOLD_TO_WAIT = re.compile(rb"^(?:retry: ?(\d{1,9})|Retry-After: (\d{1,9}))\r?$", re.MULTILINE)


class Clock:
    def __init__(
        self,
        deadline: float,
        quiet: float,
        busy: Callable[[], float],
        progress_in: Callable[[Record], tuple[Hashable, int] | None],
        extra_start: float = 0,
    ) -> None:
        """`quiet` is added until the first update, and `extra_start` until the first output."""
        self.elapsed = 0.0
        # When its time was up, it had not yet been idle for a whole deadline.
        self.was_busy = False
        # For a whole case, however steadily the client moves.
        self.longest = max(60, 12 * deadline) + extra_start
        self._deadline = deadline
        self._quiet = quiet
        self._extra_start = extra_start
        self._busy = busy
        self._progress_in = progress_in
        # At the last progress. It is read at the next tick, since reading it is slow.
        self._busy_before: float | None = 0.0
        self._started = False
        self._due = self.seconds - extra_start
        self._last_tick: float | None = None
        # Since the last progress.
        self._uncounted = 0.0
        self._steps: Counter[tuple[object, ...]] = Counter()
        self._faults: dict[str, tuple[float, int]] = {}
        # The wire on which the latest fault is still being written.
        self._faulty_wire: int | None = None
        self._repeating = False

    @property
    def seconds(self) -> float:
        to_start = max(self._deadline, min(_START_SECONDS, 10 * self._deadline))
        return (self._deadline if self._started else to_start) + self._extra_start

    def tick(self, now: float) -> float:
        """Returns how late it is: so long the server stood still, and could not hear anything."""
        passed = 0 if self._last_tick is None else now - self._last_tick
        counted = min(passed, 1.5 * TICK_SECONDS)
        self.elapsed += counted
        self._last_tick = now
        self._uncounted += passed - counted
        return passed - counted

    @property
    def is_overdue(self) -> bool:
        """On an idle machine, its time would have been up a good while ago."""
        due = self._due + self._quiet + self._extra_start
        return self.elapsed + self._uncounted - due > HARMLESS_DELAY_SECONDS

    def is_up(self) -> bool:
        if self._busy_before is None:
            self._busy_before = self._busy()
        over = self.elapsed - self._due - self._quiet - self._extra_start
        if over < 0:
            return False
        self.was_busy = self._busy() - self._busy_before > over
        return not self.was_busy or over >= _MAX_BUSY_DEADLINES * self._deadline

    def notice(self, record: Record) -> None:
        is_evidence = "member" in record.fields or "digest" in record.fields
        if self._extra_start and record.kind == "output" and is_evidence:
            self._extra_start, self._due = 0, self.elapsed + self._deadline
        if not self._started:
            if record.kind in ("request", "in"):
                self._started, self._due = True, self.elapsed + self._deadline
                self._busy_before, self._uncounted = None, 0
        elif (excused := self._progress(record)) is not None:
            excused = excused if excused <= _MAX_EXCUSED_SECONDS else 0
            self._due = max(self._due, self.elapsed + excused + self._deadline)
            self._busy_before, self._uncounted = None, 0

    def _progress(self, record: Record) -> float | None:
        """None if it is no progress, or else the seconds before more can be expected."""
        fields = record.fields
        event = fields["event"] if record.kind == "event" else None
        if record.kind == "fault":
            return self._fault(record)
        if event == "fault/wait":
            return None if self._repeating else fields["seconds"]
        if record.kind == "out" and record.wire == self._faulty_wire:
            return _told_to_wait(record)
        if record.kind == "output" and (printed := self._progress_in(record)):
            return self._step(printed[0], most=printed[1])
        if event == "resource/update":
            self._quiet = 0
        if event and event not in _NO_PROGRESS and not event.startswith("adapter/"):
            return self._step(event, *map(fields.get, ("uri", "version", "method")))
        return None

    def _fault(self, record: Record) -> float | None:
        point = record.fields["moment"]
        since, count = self._faults.get(point, (self.elapsed, 0))
        self._faults[point] = since, count + 1
        self._repeating = (
            count >= _MAX_COUNTED_FAULTS and self.elapsed - since > _BRIEF_FAULT_SECONDS
        )
        self._faulty_wire = None if self._repeating else record.wire
        if self._repeating:
            return None
        self._steps.clear()  # it may have to do everything again
        return 0

    def _step(self, *step: object, most: int = _MAX_COUNTED_REPEATS) -> float | None:
        if step not in self._steps and len(self._steps) >= _MAX_STEPS:
            return None
        self._steps[step] += 1
        return 0 if self._steps[step] <= most else None


def _told_to_wait(sent: Record) -> float | None:
    step = sent.fields["step"]
    if step in ("head", "retry") and (told := _TOLD_TO_WAIT.search(sent.data)):
        return int(told[1]) / 1000 if told[1] else int(told[2])
    # A fault may come a byte at a time. Frames are answers, which a client can go on asking for.
    return 0 if step in ("raw", "stderr") else None
