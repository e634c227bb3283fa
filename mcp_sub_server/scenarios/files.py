"""A folder, served read-only, whose edits become notifications."""

import asyncio
import mimetypes
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote_to_bytes

from mcp_sub_server.protocol.changes import ResourcesListChanged
from mcp_sub_server.scenarios.base import (
    Contents,
    Draft,
    Edit,
    Failure,
    Resource,
    Scenario,
    State,
    Template,
)
from mcp_sub_server.scenarios.watching import bursts

MAX_FILES = 50_000
MAX_FILE_BYTES = 16 * 2**20

# Paths in URIs start at the root, so they are the same on every machine and reveal nothing of it.
_PREFIX = "file:///"


def _uri(name: str) -> str:
    # Subscriptions match by spelling, so ours is the one that the template's {+path} gives.
    return _PREFIX + quote(os.fsencode(name), safe="/:@!$&'()*+,;=")


def _is_hidden(parts: Sequence[str]) -> bool:
    return any(part.startswith(".") for part in parts)  # which takes in ".."


def _mime_type(name: str) -> str | None:
    mime_type, compression = mimetypes.guess_type(f"/{name}")
    return None if compression else mime_type


class Files(Scenario):
    """One instance serves all runs, since they all see the same folder."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._versions: dict[str, int] = {}
        # Name -> the file that it leads to.
        self._files: dict[str, Path] = {}
        self._resources: list[Resource] = []
        self._adopt(self._scan())

    def resources(self, state: State) -> Sequence[Resource]:
        return self._resources

    def templates(self) -> Sequence[Template]:
        return (Template(_PREFIX + "{+path}", "file", None, "A file under the root."),)

    async def read(self, state: State, uri: str) -> Contents | None:
        if not uri.startswith(_PREFIX):
            return None
        name = os.fsdecode(unquote_to_bytes(uri.removeprefix(_PREFIX)))
        data = await asyncio.to_thread(self._load, name)
        if data is None:
            return None
        version = self._versions.get(name, 1)
        try:
            if b"\0" not in data:
                return Contents(data.decode("utf-8-sig"), _mime_type(name) or "text/plain", version)
        except UnicodeDecodeError:
            pass
        return Contents(data, _mime_type(name) or "application/octet-stream", version)

    def _locate(self, name: str) -> Path | None:
        """The regular file that a name leads to, if both are visible and inside the root."""
        relative = PurePosixPath(name)
        if relative.is_absolute() or _is_hidden(relative.parts):
            return None
        try:
            path = (self._root / name).resolve(strict=True)
            visible = not _is_hidden(path.relative_to(self._root).parts)
            return path if visible and path.is_file() else None
        except (OSError, ValueError, RuntimeError):  # missing; outside or a NUL; a loop of links
            return None

    def _load(self, name: str) -> bytes | None:
        path = self._locate(name)
        if path is None:
            return None
        try:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Failure(f"the file cannot be read: {error.strerror}") from None
        if len(data) > MAX_FILE_BYTES:
            raise Failure(f"the file is larger than the limit of {MAX_FILE_BYTES} bytes")
        return data

    def _scan(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for folder, subfolders, filenames in os.walk(self._root):
            subfolders[:] = sorted(name for name in subfolders if not _is_hidden([name]))
            for filename in sorted(filenames):
                name = Path(folder, filename).relative_to(self._root).as_posix()
                if path := self._locate(name):
                    found[name] = path
                if len(found) == MAX_FILES:
                    return found
        return found

    def _adopt(self, files: dict[str, Path]) -> None:
        self._files = files
        self._versions = {name: self._versions.get(name, 0) or 1 for name in files}
        self._resources = sorted(
            (
                Resource(_uri(name), os.fsencode(name).decode(errors="replace"), _mime_type(name))
                for name in files
            ),
            key=lambda resource: resource.uri,
        )

    async def watch(self, stop: asyncio.Event) -> AsyncIterator[Edit]:
        """Yield what each burst of activity in the folder amounts to."""
        async for burst in bursts(self._root, stop):
            touched = set(filter(self._is_visible, burst.touched))
            replaced = touched & burst.replaced
            before = self._files
            # An editor may save by renaming, so events alone cannot tell an edit from a new file.
            if replaced or any(path.is_dir() for path in touched):
                self._adopt(await asyncio.to_thread(self._scan))
            if edit := self._compare(before, touched, replaced):
                yield edit

    def _is_visible(self, path: Path) -> bool:
        inside = path.is_relative_to(self._root)
        return inside and not _is_hidden(path.relative_to(self._root).parts)

    def _compare(
        self, before: dict[str, Path], touched: set[Path], replaced: set[Path]
    ) -> Edit | None:
        folders = tuple(f"{path}{os.sep}" for path in replaced if path.is_dir())
        edited = [
            name
            for name, path in self._files.items()
            if name in before
            and (path in touched or path != before[name] or str(path).startswith(folders))
        ]
        for name in edited:
            self._versions[name] += 1
        came_or_went = sorted(before.keys() ^ self._files.keys())
        versions = {name: self._versions.get(name, 0) for name in edited + came_or_went}

        def announce(draft: Draft) -> None:
            for name, version in versions.items():
                draft.updated(_uri(name), version)
            if came_or_went:
                draft.changes.append(ResourcesListChanged())

        return announce if versions else None
