"""Trace files. They hold message bodies, so only their owner may read them."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mcp_sub_server.trace.sinks import Sink, Spool, TraceFile

_OWNER_ONLY = 0o600
_FLUSH_SECONDS = 0.3


def open_private(path: Path) -> BinaryIO:
    """Create or empty a file. On Windows it has the permissions of its folder."""
    file = open(path, "wb", opener=lambda name, flags: os.open(name, flags, _OWNER_ONLY))  # noqa: SIM115
    # A file that was already there has kept its mode. A device, such as /dev/stdout, must.
    if sys.platform != "win32" and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        with suppress(PermissionError):  # another user owns it, and has chosen its mode
            os.fchmod(file.fileno(), _OWNER_ONLY)
    return file


def write_private(path: Path, data: bytes) -> None:
    with open_private(path) as file:
        file.write(data)


@contextmanager
def trace_file(path: Path, on_error: Callable[[OSError], None]) -> Iterator[Sink]:
    """A sink that writes each record to `path`. After `on_error` it writes no more."""
    with open_private(path) as file:
        spool = Spool(file.fileno(), on_error)
        try:
            yield TraceFile(spool)
        finally:
            spool.close(_FLUSH_SECONDS)
