"""Hearing of activity in a folder, through whatever happens to the folder itself."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

_RETRY_SECONDS = 0.2


class Burst(NamedTuple):
    touched: set[Path]
    # Those of them that were made, removed or renamed.
    replaced: set[Path]


async def bursts(root: Path, stop: asyncio.Event) -> AsyncIterator[Burst]:
    """After a break in the watching, the root counts as replaced: anything may have changed."""
    import watchfiles  # only now: it is slow to import, and only one scenario needs it

    missed: set[Path] = set()
    while not stop.is_set():
        if not root.is_dir():  # watchfiles would watch nothing, and say nothing of it
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        watcher = watchfiles.awatch(
            root,
            watch_filter=None,
            debounce=400,
            stop_event=stop,
            ignore_permission_denied=True,
            # So that what was missed is told even if nothing more happens.
            rust_timeout=int(_RETRY_SECONDS * 1000),
            yield_on_timeout=True,
        )
        try:
            async with aclosing(watcher):
                async for events in watcher:
                    touched = {Path(path) for _, path in events}
                    replaced = {Path(path) for kind, path in events if kind.name != "modified"}
                    if touched or missed:
                        yield Burst(touched | missed, replaced | missed)
                    missed = set()
                    if root in replaced:  # as by a clean build; the watch went with the old one
                        break
        except* (RuntimeError, FileNotFoundError):  # a name that is not UTF-8, or no root again
            await asyncio.sleep(_RETRY_SECONDS)
        missed = {root}
