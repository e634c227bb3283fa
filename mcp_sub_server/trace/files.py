"""Trace files. They hold message bodies, so only their owner may read them."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from mcp_sub_server.trace.records import header_line
from mcp_sub_server.trace.sinks import Sink, Spool, TraceFile

_OWNER_ONLY = 0o600
_FLUSH_SECONDS = 0.3


def open_private(path: Path, mode: Literal["wb", "ab"] = "wb") -> BinaryIO:
    """On Windows the file has the permissions of its folder."""
    file = open(path, mode, opener=lambda name, flags: os.open(name, flags, _OWNER_ONLY))  # noqa: SIM115
    # A file that was already there has kept its mode. A device, such as /dev/stdout, must.
    if sys.platform != "win32" and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        with suppress(PermissionError):  # another user owns it, and has chosen its mode
            os.fchmod(file.fileno(), _OWNER_ONLY)
    return file


def write_private(path: Path, data: bytes) -> None:
    with open_private(path) as file:
        file.write(data)


def _holds_a_trace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(header_line())) in (header_line(), b"")


@contextmanager
def trace_file(
    path: Path, on_error: Callable[[OSError], None], *, append: bool = False
) -> Iterator[Sink]:
    """A sink that writes each record to `path`. After `on_error` it writes no more.

    With `append`, a trace that the file already holds is kept.
    """
    keep = append and (_holds_a_trace(path) or not path.exists())
    with open_private(path, "ab" if keep else "wb") as file:
        spool = Spool(file.fileno(), on_error)
        try:
            yield TraceFile(spool)
        finally:
            spool.close(_FLUSH_SECONDS)
