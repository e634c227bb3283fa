"""When a client's time is up: so many seconds after its last step forward."""

import time

from mcp_sub_server.trace.records import Record

# Starting an interpreter, or a build tool before it, is no part of any case.
START_SECONDS = 30.0
# A client that goes round in circles must not earn time by it.
_MAX_COUNTED_FAULTS = 30
_MAX_COUNTED_REPEATS = 2
_MAX_STEPS = 4096


class Clock:
    def __init__(self, deadline: float) -> None:
        self.started = False
        self._deadline = deadline
        self._due = time.time() + self.seconds
        self._steps: dict[tuple[object, ...], int] = {}

    @property
    def seconds(self) -> float:
        return self._deadline if self.started else max(self._deadline, START_SECONDS)

    @property
    def left(self) -> float:
        return self._due - time.time()

    def notice(self, record: Record) -> None:
        fields = record.fields
        if not self.started and record.kind in ("request", "in"):
            self.started, self._due = True, record.time + self._deadline
        elif self.started and self._is_progress(record):
            excused = fields["seconds"] if fields.get("event") == "fault/wait" else 0
            self._due = max(self._due, record.time + excused + self._deadline)

    def _is_progress(self, record: Record) -> bool:
        fields = record.fields
        step: tuple[object, ...]
        if record.kind == "fault" or fields.get("event") == "fault/wait":
            step, most = (record.kind,), _MAX_COUNTED_FAULTS
        elif record.kind == "event" and fields["event"] not in (
            "refused",
            "ping",
            "resources/miss",
        ):
            step = fields["event"], fields.get("uri"), fields.get("version")
            most = _MAX_COUNTED_REPEATS
        else:
            return False
        if step not in self._steps and len(self._steps) >= _MAX_STEPS:
            return False
        self._steps[step] = self._steps.get(step, 0) + 1
        return self._steps[step] <= most
