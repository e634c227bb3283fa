"""Puts what a client prints into the trace, so that no amount of logging pushes evidence out."""

from collections import Counter, deque

from mcp_sub_server.drivers.process import Line
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.run import Run
from mcp_sub_server.workloads.base import Workload

_KEPT_BYTES = 4096
# How many lines are recorded of each sort that is evidence, and of all other lines together.
_KEPT_OF_A_SORT, _KEPT_OTHERS = 50, 500
# The last lines are kept too, since they say why it ended.
_KEPT_AT_THE_END = 50


class OutputRecorder:
    def __init__(self, run: Run, workload: Workload) -> None:
        self._run = run
        self._workload = workload
        self._counts: Counter[object] = Counter()
        self._last: deque[tuple[Json, bytes]] = deque(maxlen=_KEPT_AT_THE_END)
        self._held_back = 0

    def take(self, line: Line) -> None:
        evidence = {} if line.stream == "stderr" else self._workload.evidence_in(line)
        fields = {"stream": line.stream, **evidence}
        if (omitted := len(line.data) - _KEPT_BYTES) > 0:
            fields["omitted"] = omitted
        sort = (evidence.get("member"), evidence.get("version"), *evidence.get("tokens", ()))
        self._counts[sort] += 1
        if self._counts[sort] > (_KEPT_OF_A_SORT if any(sort) else _KEPT_OTHERS):
            self._held_back += 1
            self._last.append((fields, line.data[:_KEPT_BYTES]))
            return
        self._run.recorder.record("output", 0, fields, line.data[:_KEPT_BYTES])
        if any(sort):
            self._run.tasks.spawn(self._workload.after_printing(self._run, evidence))

    def finish(self) -> None:
        if skipped := self._held_back - len(self._last):
            self._run.recorder.event("trial/unrecorded", lines=skipped)
        for fields, data in self._last:
            self._run.recorder.record("output", 0, fields, data)
