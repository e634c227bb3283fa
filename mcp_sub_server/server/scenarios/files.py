"""A folder, served read-only, whose edits become notifications.

Only regular files that are inside the root and not hidden are served. A file's name is its path
from the root.

`activity_in` reports which paths the system says were touched, even as the root itself is removed,
moved or replaced. Events alone cannot be trusted, so `Scan` looks at those paths on disk. `Index`
compares what it finds with the listed files, and the difference is announced. So an update costs
only as much as has changed.
"""

import asyncio
import mimetypes
import os
import time
from bisect import bisect_left, insort
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from mcp_sub_server.protocol.changes import ResourcesListChanged
from mcp_sub_server.server.scenarios.base import (
    BY_URI,
    Contents,
    Draft,
    Edit,
    Failure,
    Resource,
    Scenario,
    State,
    Template,
)

# Finding files

MAX_FILES = 200_000

# A file's inode, size and times. If it is the same, the file is taken to be unchanged.
Signature = tuple[int, int, int, int]


def _is_hidden(parts: Iterable[str]) -> bool:
    return any(part.startswith(".") for part in parts)  # which includes ".."


def name_of(root: Path, path: Path) -> str | None:
    """The path from the root, unless it is outside the root, hidden or the root itself."""
    parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
    return "/".join(parts) if parts and not _is_hidden(parts) else None


def locate(root: Path, name: str) -> Path | None:
    """The regular file that a name leads to, if both are visible and inside the root."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or _is_hidden(relative.parts):
        return None
    try:
        path = (root / name).resolve(strict=True)
        return path if name_of(root, path) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):  # missing; a NUL; a loop of links
        return None


@dataclass(slots=True)
class Scan:
    """What has been found under the root, or under some names in it."""

    root: Path
    # The device and inode of each file that is not served.
    excluded: set[tuple[int, int]]
    files: dict[str, Signature] = field(default_factory=dict)
    # Every symbolic link, since one that leads nowhere now may lead to a file later.
    links: set[str] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)
    # There are more files than `MAX_FILES`.
    is_cut: bool = False

    def add(self, name: str) -> None:
        """Look at a file or a link, or at all that a folder holds. The root's name is empty."""
        path = self.root / name
        if os.path.isdir(path) and not os.path.islink(path):
            self._add_folder(name)
        elif os.path.islink(path) or os.path.isfile(path):
            self._add_file(name, is_link=os.path.islink(path))

    def _add_folder(self, top: str) -> None:
        folders = [top]
        while folders and not self.is_cut:
            folder = folders.pop()
            try:
                entries = sorted(os.scandir(self.root / folder), key=lambda entry: entry.name)
            except PermissionError:
                self.unreadable.add(folder)
                continue
            except OSError:  # it has just been removed
                continue
            subfolders = []
            for entry in entries:
                name = f"{folder}/{entry.name}" if folder else entry.name
                if _is_hidden([entry.name]):
                    continue
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        subfolders.append(name)
                    elif entry.is_symlink() or entry.is_file():
                        self._add_file(name, is_link=entry.is_symlink())
            folders += reversed(subfolders)

    def _add_file(self, name: str, *, is_link: bool) -> None:
        if self.is_cut:
            return
        if is_link:
            self.links.add(name)
        if not is_link or locate(self.root, name):
            with suppress(OSError):
                status = os.stat(os.path.join(self.root, name))
                if (status.st_dev, status.st_ino) in self.excluded:
                    return
                self.is_cut = len(self.files) >= MAX_FILES
                if not self.is_cut:
                    times = status.st_mtime_ns, status.st_ctime_ns
                    self.files[name] = (status.st_ino, status.st_size, *times)


# The listed files and their versions

# Paths in URIs start at the root, so they are the same on every machine and reveal nothing of it.
PREFIX = "file:///"


def uri_of(name: str) -> str:
    # Subscriptions match by spelling, so ours is the one that the template's {+path} gives.
    return PREFIX + quote(os.fsencode(name), safe="/:@!$&'()*+,;=")


def name_in(uri: str) -> str:
    return os.fsdecode(unquote_to_bytes(uri.removeprefix(PREFIX)))


def mime_type_of(name: str) -> str | None:
    mime_type, compression = mimetypes.guess_type(f"/{name}")
    return None if compression else mime_type


def _resource(name: str) -> Resource:
    return Resource(uri_of(name), os.fsencode(name).decode(errors="replace"), mime_type_of(name))


class Index:
    def __init__(self) -> None:
        # Sorted by URI, so that the files of one folder are next to each other.
        self.resources: list[Resource] = []
        self.versions: dict[str, int] = {}
        self.links: set[str] = set()
        self.unreadable: set[str] = set()
        # Some files are left out, since the list is full.
        self.is_cut = False
        self._signatures: dict[str, Signature] = {}

    def _listed_under(self, name: str) -> Iterator[str]:
        """The file of this name, or the files in the folder of this name."""
        if name in self._signatures:
            yield name
        prefix = uri_of(f"{name}/" if name else "")
        index = bisect_left(self.resources, prefix, key=BY_URI)
        while index < len(self.resources) and self.resources[index].uri.startswith(prefix):
            yield name_in(self.resources[index].uri)
            index += 1

    def update(self, scan: Scan, names: set[str], touched: set[str]) -> Edit | None:
        """Replace what is known under `names` with `scan`, and announce the difference."""
        known = self._signatures
        listed = known.keys() if "" in names else set().union(*map(self._listed_under, names))
        removed = sorted(listed - scan.files.keys())
        room = MAX_FILES - len(known) + len(removed)
        new = sorted(name for name in scan.files if name not in known)
        added = new[:room]
        self.is_cut = scan.is_cut or len(new) > room or (self.is_cut and "" not in names)
        # An editor may save by renaming, so events alone cannot tell an edit from a new file.
        edited = [
            name
            for name, signature in scan.files.items()
            if name in known and (name in touched or signature != known[name])
        ]
        for name in removed:
            del self.resources[bisect_left(self.resources, uri_of(name), key=BY_URI)]
            del known[name], self.versions[name]
        for name in added:
            insort(self.resources, _resource(name), key=BY_URI)
        for name in edited + added:
            known[name] = scan.files[name]
            self.versions[name] = self.versions.get(name, 0) + 1
        if names:
            self.links = scan.links
        self.unreadable = scan.unreadable | {
            name for name in self.unreadable if not _is_under_any(name, names)
        }
        versions = {name: self.versions.get(name, 0) for name in edited + sorted(added + removed)}

        def announce(draft: Draft) -> None:
            for name, version in versions.items():
                draft.updated(uri_of(name), version)
            if added or removed:
                draft.changes.append(ResourcesListChanged())

        return announce if versions else None


def _is_under_any(name: str, names: set[str]) -> bool:
    parts = name.split("/")
    return any("/".join(parts[:length]) in names for length in range(len(parts) + 1))


# Watching the folder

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
            failure = next(error for error in errors.exceptions if isinstance(error, OSError))
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _CHECK_SECONDS + _PAUSE_FACTOR * scan_seconds)
            return
        started, identity = time.monotonic(), _identify(root)
        yield Activity(identity.path if identity else None, needs_full_scan=True, failure=failure)
        scan_seconds = time.monotonic() - started if failure else 0


async def _watch(
    root: Path, identity: _Identity, stop: asyncio.Event, restart: asyncio.Event
) -> AsyncGenerator[Activity, None]:
    """Watch until `root` leads to another folder, which the system's watch would not follow."""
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


# The scenario

MAX_FILE_BYTES = 16 * 2**20
_STDOUT, _STDERR = 1, 2


class Files(Scenario):
    """One instance serves all runs, since they all see the same folder."""

    def __init__(self, root: Path, trace: Path | None = None) -> None:
        self._written: list[Path | int] = [_STDOUT, _STDERR, *([trace] if trace else [])]
        # Not resolved: it may be a link, which may come to lead elsewhere.
        self._given_root = root.absolute()
        self._root = root.resolve()
        self.has_root = True
        self._index = Index()
        self._index.update(self._scan({""}), {""}, set())

    def resources(self, state: State) -> Sequence[Resource]:
        return self._index.resources

    def templates(self) -> Sequence[Template]:
        return (Template(PREFIX + "{+path}", "file", None, "A file under the root."),)

    async def read(self, state: State, uri: str) -> Contents | None:
        if not uri.startswith(PREFIX):
            return None
        name = name_in(uri)
        data = await asyncio.to_thread(self._load, name)
        if data is None:
            return None
        version = self._index.versions.get(name, 1)
        try:
            if b"\0" not in data:
                return Contents(
                    data.decode("utf-8-sig"), mime_type_of(name) or "text/plain", version
                )
        except UnicodeDecodeError:
            pass
        return Contents(data, mime_type_of(name) or "application/octet-stream", version)

    def _load(self, name: str) -> bytes | None:
        path = locate(self._root, name)
        if path is None:
            return None
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                if (status.st_dev, status.st_ino) in self._own_files():
                    return None
                data = file.read(MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Failure(f"the file cannot be read: {error.strerror}") from None
        if len(data) > MAX_FILE_BYTES:
            raise Failure(f"the file is larger than the limit of {MAX_FILE_BYTES} bytes")
        return data

    def _own_files(self) -> set[tuple[int, int]]:
        """The device and inode of our trace and log. Serving them would cause endless updates."""
        found = set()
        for file in self._written:
            with suppress(OSError):
                status = os.stat(file)
                found.add((status.st_dev, status.st_ino))
        return found

    async def watch(self, stop: asyncio.Event, warn: Callable[[str], None]) -> AsyncIterator[Edit]:
        """Yield an edit for each set of changes. A problem is told to `warn` when it begins."""
        restart = asyncio.Event()
        reported: set[str] = set()
        async for activity in activity_in(self._given_root, stop, restart):
            self._root, self.has_root = activity.root or self._root, activity.root is not None
            touched = self._names(activity.touched)
            names = {""} if activity.needs_full_scan else self._to_scan(activity)
            unreadable = set(self._index.unreadable)
            edit = self._index.update(await asyncio.to_thread(self._scan, names), names, touched)
            if self._index.unreadable != unreadable:
                restart.set()  # the system stops adding watches at a folder that it cannot read
            problems = set(self._problems(activity))
            for problem in sorted(problems - reported):
                warn(problem)
            reported = problems
            if edit:
                yield edit

    def _problems(self, activity: Activity) -> Iterator[str]:
        if not self.has_root:
            yield f"the folder {str(self._given_root)!r} is gone: no files until it is back"
        for name in self._index.unreadable:
            yield f"the folder {str(self._root / name)!r} cannot be read, so it is left out"
        is_explained = self._index.unreadable and isinstance(activity.failure, PermissionError)
        if activity.failure and not is_explained:
            yield f"polling the folder, since it cannot be watched: {str(activity.failure)!r}"
        if self._index.is_cut:
            yield f"only {MAX_FILES} files of the folder are listed and watched"

    def _names(self, paths: Iterable[Path]) -> set[str]:
        # The system may report a file by its path through a link to its folder.
        real = (Path(os.path.realpath(path.parent), path.name) for path in paths)
        return {name for path in real if (name := name_of(self._root, path))}

    def _to_scan(self, activity: Activity) -> set[str]:
        """What events may have changed. A link may lead to any of it, so all links are included."""
        # Some systems report a folder as modified whenever a file in it is, which says nothing new.
        unchanged_folders = {
            path
            for path in activity.touched - activity.replaced
            if os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)
        }
        names = self._names(activity.touched - unchanged_folders)
        names |= self._names(unchanged_folders) & self._index.unreadable
        return names | self._index.links if names else names

    def _scan(self, names: set[str]) -> Scan:
        scan = Scan(self._root, self._own_files())
        for name in names if self.has_root else ():
            scan.add(name)
        return scan
