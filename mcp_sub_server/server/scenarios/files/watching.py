"""Watching a folder, even as the folder itself is removed, moved or replaced."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

_CHECK_SECONDS = 0.2
# While polling, the pause is this many times as long as the scan before it.
_PAUSE_FACTOR = 5


class Activity(NamedTuple):
    """What happened in the folder within a short time."""

    # Where the root's path leads now. None if there is no such folder.
    root: Path | None
    touched: frozenset[Path] = frozenset()
    # Those of them that were created, removed or renamed.
    replaced: frozenset[Path] = frozenset()
    # Events may have been missed, so every file must be checked.
    needs_full_scan: bool = False
    # Why the system cannot report changes, if it cannot.
    failure: OSError | None = None


class _Identity(NamedTuple):
    path: Path
    device: int
    inode: int


def _identify(root: Path) -> _Identity | None:
    with suppress(OSError, RuntimeError):  # missing, or a loop of links
        path = root.resolve(strict=True)
        if path.is_dir():
            status = path.stat()
            return _Identity(path, status.st_dev, status.st_ino)
    return None


async def activity_in(
    root: Path, stop: asyncio.Event, restart: asyncio.Event
) -> AsyncGenerator[Activity, None]:
    """While the system cannot watch the folder, this polls. Setting `restart` renews the watch."""
    scan_seconds = 0.0
    while not stop.is_set():
        restart.clear()
        failure = None
        try:
            if identity := _identify(root):
                async with aclosing(_watch(root, identity, stop, restart)) as activities:
                    async for activity in activities:
                        yield activity
        except* (RuntimeError, FileNotFoundError):
            pass  # a name that is not UTF-8, or a folder that has just been removed
        except* OSError as errors:  # an unreadable folder, or the system's limit on watches
            failure = next(it for it in errors.exceptions if isinstance(it, OSError))
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _CHECK_SECONDS + _PAUSE_FACTOR * scan_seconds)
            return
        started, identity = time.monotonic(), _identify(root)
        yield Activity(identity.path if identity else None, needs_full_scan=True, failure=failure)
        scan_seconds = time.monotonic() - started if failure else 0


async def _watch(
    root: Path, identity: _Identity, stop: asyncio.Event, restart: asyncio.Event
) -> AsyncGenerator[Activity, None]:
    """Until `root` leads to another folder. The system's watch would stay with the old one."""
    import watchfiles  # only now: it is slow to import, and only one scenario needs it

    watcher = watchfiles.awatch(
        identity.path,
        watch_filter=None,
        debounce=400,
        stop_event=stop,
        # If ignored, an unreadable folder would leave those after it unwatched, with no error.
        ignore_permission_denied=False,
        # So that the root is checked even if nothing happens.
        rust_timeout=int(_CHECK_SECONDS * 1000),
        yield_on_timeout=True,
    )
    is_first = True
    async with aclosing(watcher):
        async for events in watcher:
            touched = frozenset(Path(path) for _, path in events)
            replaced = frozenset(Path(path) for kind, path in events if kind.name != "modified")
            # A folder that is made again may get the same inode.
            if identity.path in replaced or _identify(root) != identity:
                return
            if touched or is_first:
                yield Activity(identity.path, touched, replaced, needs_full_scan=is_first)
            if restart.is_set():
                return
            is_first = False
