"""Finding the files that may be served: regular files, inside the root and not hidden."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

MAX_FILES = 50_000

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
