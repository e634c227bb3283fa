"""How a stream's task sleeps until there is work. An `asyncio.Event` takes ten times the memory."""

import asyncio


class Wakeup:
    __slots__ = ("_is_set", "_sleeper")

    def __init__(self) -> None:
        self._is_set = False
        self._sleeper: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._is_set = True
        if self._sleeper is not None and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def wait(self) -> None:
        """Returns at once if it was set since the last wait. For one task at a time."""
        if not self._is_set:
            self._sleeper = asyncio.get_running_loop().create_future()
            await self._sleeper
        self._is_set = False
