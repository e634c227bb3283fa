"""Every file that a command writes: reports, replay files and traces.

A path is checked before the work starts, and the check changes nothing. Its folder is made when
there is something to write. There are three ways to write:

- A finished file is written beside its place and renamed into it, so a failure leaves the old one.
- A `--trace` file grows. Each start adds to the trace that it holds, and any other file is refused.
- A pipe, a device or a descriptor of ours, such as /dev/stdout, is written to as it is.

Traces hold message bodies, so only their owner may read them. On Windows a file has the permissions
of its folder.
"""

import errno
import os
import secrets
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

import orjson

from mcp_sub_server.trace import records
from mcp_sub_server.trace.log import Spool
from mcp_sub_server.trace.records import Record, Sink

_OWNER_ONLY, _AS_UMASK_ALLOWS = 0o600, 0o666
# How long the last records may take. A disk takes them in the end, but a pipe may have no reader.
_DISK_FLUSH_SECONDS, _PIPE_FLUSH_SECONDS = 10, 0.3
_MAX_UNWRITTEN_BYTES = 64 * 2**20
# Never overwritten, since a command can run a source file without naming it: `python -m caller`.
_SOURCE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".go", ".rs", ".rb")


@dataclass(slots=True)
class Outputs:
    """The files of one command. An `option` is the one that names the file, such as "--junit"."""

    # The files that the command reads or runs.
    inputs: list[Path] = field(default_factory=list)
    # A message for each write that failed.
    failures: list[str] = field(default_factory=list)
    _options_by_path: dict[Path, str] = field(default_factory=dict)

    def claim(self, option: str, path: Path, *, is_folder: bool = False) -> None:
        """Raises OSError if `path` cannot be written, or if that would destroy another file."""
        if _is_stream(path):
            return
        _check_writable(path, is_folder=is_folder)
        self._refuse_conflict(option, path)
        if not is_folder:  # two options may share a folder, whose files `write` checks
            self._options_by_path[path] = option

    def write(self, option: str, path: Path, data: bytes, *, private: bool = False) -> bool:
        """Whether it was written. A failure is only noted, so that it costs no other output."""
        try:
            self._refuse_conflict(option, path)
            _replace(path, data, private=private)
        except OSError as error:
            self.failures.append(cannot_write(path, error))
            return False
        return True

    def add_to_trace(self, path: Path, trace: bytes) -> None:
        try:
            with _open_trace(path) as file:
                file.write(trace)
        except OSError as error:
            self.failures.append(cannot_write(path, error))

    def _refuse_conflict(self, option: str, path: Path) -> None:
        if any(_is_same_file(path, read) for read in self.inputs):
            raise _refusal(path, "this command reads or runs it")
        if os.path.isfile(path) and _real(path).suffix in _SOURCE_SUFFIXES:
            raise _refusal(path, "it is a program's source")
        for claimed, other in self._options_by_path.items():
            if other != option and _is_same_file(path, claimed):
                raise _refusal(path, f"it is given to two options, {other} and {option}")


def cannot_write(path: Path, error: OSError) -> str:
    return f"cannot write {str(path)!r}: {error.strerror}"


def check_trace(path: Path) -> None:
    """Raises OSError if `path` holds something other than a trace that this release can add to."""
    if _is_stream(path) or not os.path.isfile(path):
        return
    with path.open("rb") as file:
        first_line = file.readline(1024)
    with suppress(ValueError):
        header = orjson.loads(first_line.decode("utf-8-sig"))
        if records.is_header(header) and header.get("version") == records.VERSION:
            return
    if first_line:
        raise _refusal(path, "it holds something other than a trace")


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


@contextmanager
def trace_file(path: Path, on_error: Callable[[OSError], None]) -> Iterator[Sink]:
    """A sink that adds each record to `path`. After `on_error` it writes no more."""
    with _open_trace(path) as file:
        spool = Spool(file.fileno(), on_error, _MAX_UNWRITTEN_BYTES)
        try:
            with closing(TraceFile(spool)) as sink:
                yield sink
        finally:
            spool.close(_DISK_FLUSH_SECONDS if os.path.isfile(path) else _PIPE_FLUSH_SECONDS)


@contextmanager
def _open_trace(path: Path) -> Iterator[BinaryIO]:
    if _is_stream(path):
        with _open_stream(path) as stream:
            yield stream
        return
    check_trace(path)
    _real(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a+b", opener=partial(os.open, mode=_OWNER_ONLY)) as file:
        with suppress(PermissionError):  # another user owns it, and has chosen its mode
            path.chmod(_OWNER_ONLY)
        file.seek(max(0, file.tell() - 1))
        if file.read(1) not in (b"", b"\n"):  # the last writer was killed within a line
            file.write(b"\n")
            file.flush()
        yield file


def _replace(path: Path, data: bytes, *, private: bool = False) -> None:
    if _is_stream(path):
        with _open_stream(path) as stream:
            stream.write(data)
        return
    path = _real(path)  # a symbolic link stays, and leads to the new file
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    old = path.stat() if path.exists() else None
    mode = _OWNER_ONLY if private or old else _AS_UMASK_ALLOWS
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(data)
        if old and not private:
            with suppress(PermissionError):  # only root may give a file away
                draft.chmod(stat.S_IMODE(old.st_mode))
                if sys.platform != "win32":
                    os.chown(draft, old.st_uid, old.st_gid)
        draft.replace(path)
    except OSError as error:
        # Nothing can be renamed onto a file that is mounted alone, or is in another user's folder.
        if not old or error.errno not in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        path.write_bytes(data)
    finally:
        with suppress(OSError):
            draft.unlink()


def _check_writable(path: Path, *, is_folder: bool) -> None:
    real = _real(path)
    with suppress(FileNotFoundError):
        if not is_folder:
            os.close(os.open(real, os.O_WRONLY))
            return
    nearest = next(folder for folder in (real, *real.parents) if os.path.lexists(folder))
    tempfile.TemporaryFile(dir=nearest).close()


def own_descriptor(path: Path) -> int | None:
    """Our stdout or stderr if `path` leads there, or the N of /dev/fd/N."""
    named = [int(path.name)] if path.parent == Path("/dev/fd") and path.name.isdecimal() else []
    for descriptor in (1, 2, *named):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None


def _is_stream(path: Path) -> bool:
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or own_descriptor(path) is not None


def _open_stream(path: Path) -> BinaryIO:
    # Opened anew, a file that stdout is redirected to would be written from its start.
    descriptor = own_descriptor(path)
    return open(path if descriptor is None else os.dup(descriptor), "wb")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # not there yet
        return _real(one) == _real(other)


def _refusal(path: Path, reason: str) -> OSError:
    return FileExistsError(errno.EEXIST, reason, str(path))
