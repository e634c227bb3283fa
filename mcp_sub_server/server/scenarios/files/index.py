"""The files that are listed, with their versions. An update costs only as much as has changed."""

import mimetypes
import os
from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter
from urllib.parse import quote, unquote_to_bytes

from mcp_sub_server.protocol.changes import ResourcesListChanged
from mcp_sub_server.server.scenarios.base import Draft, Edit, Resource
from mcp_sub_server.server.scenarios.files.scan import MAX_FILES, Scan, Signature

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


_BY_URI = attrgetter("uri")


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
        index = bisect_left(self.resources, prefix, key=_BY_URI)
        while index < len(self.resources) and self.resources[index].uri.startswith(prefix):
            yield name_in(self.resources[index].uri)
            index += 1

    def update(self, scan: Scan, names: set[str], touched: set[str]) -> Edit | None:
        """Replace what is known under `names` with `scan`, and announce the difference."""
        known = self._signatures
        listed = (
            known.keys() if "" in names else {it for n in names for it in self._listed_under(n)}
        )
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
            del self.resources[bisect_left(self.resources, uri_of(name), key=_BY_URI)]
            del known[name], self.versions[name]
        for name in added:
            insort(self.resources, _resource(name), key=_BY_URI)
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
