"""Where records go as they are made: the log, `--wire`, and the `--trace` file."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from mcp_sub_server.trace import log, records
from mcp_sub_server.trace.records import Record

# Takes a run's id and one of its records. It must not block.
Sink = Callable[[str, Record], None]

MAX_UNWRITTEN_BYTES = 8 * 2**20


class Spool:
    """Writes to a file from a thread, so that a blocked pipe or a full disk stops nothing else."""

    def __init__(self, fd: int, on_error: Callable[[OSError], None] = lambda _: None) -> None:
        self._fd = fd
        self._on_error = on_error
        self._unwritten = bytearray()
        self._changed = threading.Condition()
        self._stopped = False
        threading.Thread(target=self._work, daemon=True).start()

    def write(self, data: bytes) -> bool:
        """False if there is no room, and `data` is dropped."""
        with self._changed:
            if self._stopped or len(self._unwritten) > MAX_UNWRITTEN_BYTES:
                return False
            self._unwritten += data
            self._changed.notify_all()
        return True

    def close(self, timeout: float) -> None:
        """Stop, once all is written or the time is up."""
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or not self._unwritten, timeout)
            self._stopped = True
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unwritten or self._stopped)
                if self._stopped:
                    return
                chunk = self._unwritten[: 2**18]
            written = 0
            try:
                written = os.write(self._fd, chunk)
            except OSError as error:
                self._stopped = True
                with suppress(OSError):
                    self._on_error(error)
            with self._changed:
                del self._unwritten[:written]
                self._changed.notify_all()


class Log:
    def __init__(self, spool: Spool, level: str, *, wire: bool = False) -> None:
        self._spool = spool
        self._levels = log.LEVELS[log.LEVELS.index(level) :]
        self._wire = wire
        self._dropped = 0

    def __call__(self, run_id: str, record: Record) -> None:
        lines = log.wire_lines(record) if self._wire else []
        lines += [text for level, text in log.log_lines(record) if level in self._levels]
        if lines:
            self.print("\n".join(lines))

    def print(self, text: str) -> None:
        if self._dropped:
            text = f"[log] dropped={self._dropped} while output was blocked\n{text}"
        self._dropped = 0 if self._spool.write(f"{text}\n".encode()) else self._dropped + 1


class TraceFile:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._dropped: dict[str, int] = {}
        spool.write(records.header_line())

    def __call__(self, run_id: str, record: Record) -> None:
        data = records.record_line(run_id, record)
        if dropped := self._dropped.pop(run_id, 0):
            gap = Record(record.n - 1, record.time, "gap", 0, {"dropped": dropped})
            data = records.record_line(run_id, gap) + data
        if not self._spool.write(data) and len(self._dropped) < 1024:
            self._dropped[run_id] = dropped + 1
