"""Puts what a client prints into the trace, so that no amount of logging pushes evidence out."""

import re
from collections import Counter, deque

from mcp_sub_server.drivers.process import Line
from mcp_sub_server.faults.scheduler import FaultScheduler
from mcp_sub_server.faults.story import FAULTED, FINAL, Story
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace.readings import describe_line

_KEPT_BYTES = 4096
# Of each of the story's texts, and of all other lines, the first so many are recorded.
_KEPT_READINGS, _KEPT_OTHERS = 50, 500
# The last lines too, since they say why it ended.
_KEPT_AT_THE_END = 50
_VERSION = re.compile(r"\nversion: (\d)\n")


class Listener:
    def __init__(self, scheduler: FaultScheduler, story: Story) -> None:
        self._scheduler = scheduler
        self._tokens = [story.token(name) for name in ("decoy", FAULTED, FINAL)]
        self._counts: Counter[str] = Counter()
        self._last: deque[tuple[Json, bytes]] = deque(maxlen=_KEPT_AT_THE_END)
        self._held_back = 0

    def hear(self, line: Line) -> None:
        run = self._scheduler.run
        may_be_reading = line.stream == "stdout" and b'"text"' in line.data
        reading = describe_line(line.data) if may_be_reading else {}
        fields = {"stream": line.stream, **reading}
        if (omitted := len(line.data) - _KEPT_BYTES) > 0:
            fields["omitted"] = omitted
        start = reading.get("start", "")
        version = _VERSION.search(start)
        which = next((it for it in self._tokens if it in start), version[1] if version else "")
        self._counts[which] += 1
        if self._counts[which] > (_KEPT_READINGS if which else _KEPT_OTHERS):
            self._held_back += 1
            self._last.append((fields, line.data[:_KEPT_BYTES]))
            return
        run.recorder.record("output", 0, fields, line.data[:_KEPT_BYTES])
        if version:
            run.tasks.spawn(self._scheduler.note("printed", int(version[1])))

    def finish(self) -> None:
        run = self._scheduler.run
        if skipped := self._held_back - len(self._last):
            run.recorder.event("trial/unrecorded", lines=skipped)
        for fields, data in self._last:
            run.recorder.record("output", 0, fields, data)
