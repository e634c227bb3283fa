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

    def __init__(
        self,
        fd: int,
        on_error: Callable[[OSError], None] = lambda _: None,
        limit: int | None = None,
    ) -> None:
        self._fd = fd
        self._limit = limit or MAX_UNWRITTEN_BYTES
        self._on_error = on_error
        self._unwritten = bytearray()
        self._changed = threading.Condition()
        self._stopped = False
        threading.Thread(target=self._work, daemon=True).start()

    def write(self, data: bytes, *, past_limit: bool = False) -> bool:
        """False if there is no room, and `data` is dropped."""
        with self._changed:
            if self._stopped or (len(self._unwritten) > self._limit and not past_limit):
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
                # Whole lines, since another process may be adding to the same file.
                chunk = self._unwritten[: self._unwritten.find(b"\n", 2**18) + 1 or None]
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
    """Records that find no room in the spool are replaced by one `gap` record."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        # For each run, the gap that is not written yet.
        self._gaps: dict[str, Record] = {}
        spool.write(records.header_line())

    def __call__(self, run_id: str, record: Record) -> None:
        data = records.record_line(run_id, record)
        if gap := self._gaps.pop(run_id, None):
            data = records.record_line(run_id, gap) + data
        if not self._spool.write(data) and len(self._gaps) < 1024:
            dropped = 1 + (gap.fields["dropped"] if gap else 0)
            self._gaps[run_id] = Record(record.n, record.time, "gap", 0, {"dropped": dropped})

    def close(self) -> None:
        for run_id, gap in self._gaps.items():
            self._spool.write(records.record_line(run_id, gap), past_limit=True)
