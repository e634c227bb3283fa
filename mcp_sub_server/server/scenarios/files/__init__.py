"""A folder, served read-only, whose edits become notifications."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mcp_sub_server.server.scenarios.base import (
    Contents,
    Edit,
    Failure,
    Resource,
    Scenario,
    State,
    Template,
)
from mcp_sub_server.server.scenarios.files.index import PREFIX, Index, mime_type_of, name_in
from mcp_sub_server.server.scenarios.files.scan import MAX_FILES, Scan, locate, name_of
from mcp_sub_server.server.scenarios.files.watching import Activity, activity_in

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
        """The device and inode of our trace and log. If served, each update would cause another."""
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
