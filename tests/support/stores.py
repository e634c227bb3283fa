"""What the tests of the stores have in common."""

import asyncio
import inspect

from mcp_sub_server.server.store.base import SHARED, Commit, StoreUnavailable
from mcp_sub_server.trace.records import Record


class Ears:
    """A listener that notes what it hears."""

    def __init__(self, run):
        self.heard = []
        run.attach(self)

    def on_changes(self, scope, changes, sessions):
        self.heard.append(("changes", scope, list(changes), sorted(sessions)))

    def on_signal(self, signal):
        self.heard.append(("signal", signal))

    def on_session_end(self, session_id, reason):
        self.heard.append(("session-end", session_id, reason))

    def on_due(self, scope):
        self.heard.append(("due", scope))

    def on_close(self):
        self.heard.append(("close",))


async def eventually(condition):
    """The first true value of `condition`, which may be async and may find the store away."""
    async with asyncio.timeout(30):
        while True:
            try:
                value = condition()
                if value := await value if inspect.isawaitable(value) else value:
                    return value
            except StoreUnavailable:
                pass
            await asyncio.sleep(0.01)


async def put(run, *changes, state=None, scope=SHARED, due=None):
    await run.commit(scope, lambda _: Commit(state or {}, changes, due))


def note(n, data=b"", **fields):
    return Record(n, 1.5, "event", 7, {"event": "note", **fields}, data)
