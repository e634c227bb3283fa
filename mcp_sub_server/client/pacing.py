"""Backoff and a rate limit, so that the client never floods a server with requests."""

import asyncio
import random
import time

# A stream that lasts this long was healthy. One that merely opened may close at once again.
STEADY_SECONDS = 1.0


class Backoff:
    """Growing pauses between attempts, with jitter so that clients do not return together."""

    FIRST, GROWTH, LONGEST = 0.125, 1.25, 10.0

    def __init__(self) -> None:
        self._pause = self.FIRST

    def reset(self) -> None:
        self._pause = self.FIRST

    def next_pause(self) -> float:
        pause, self._pause = self._pause, min(self._pause * self.GROWTH, self.LONGEST)
        return pause * random.uniform(1, 1.2)

    async def wait(self, at_least: float = 0) -> None:
        await asyncio.sleep(max(at_least, self.next_pause()))


class RateLimit:
    """Lets each action be repeated a few times at once, and then five times a second."""

    BURST, INTERVAL, MAX_ACTIONS = 4, 0.2, 4096

    def __init__(self) -> None:
        self._next_turn: dict[str, float] = {}

    async def wait(self, action: str) -> None:
        now = time.monotonic()
        turn = max(self._next_turn.pop(action, 0), now - (self.BURST - 1) * self.INTERVAL)
        self._next_turn[action] = turn + self.INTERVAL
        if len(self._next_turn) > self.MAX_ACTIONS:
            del self._next_turn[next(iter(self._next_turn))]
        if turn > now:
            await asyncio.sleep(turn - now)
