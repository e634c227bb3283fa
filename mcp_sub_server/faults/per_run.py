"""A table that holds one value for each open run."""

from collections.abc import Callable
from typing import TypeVar

from mcp_sub_server.server.run import Run

T = TypeVar("T")


class PerRun(dict[Run, T]):
    """A run's value is made when it is first looked up, and dropped as the run closes."""

    def __init__(self, make: Callable[[Run], T]) -> None:
        super().__init__()
        self._make = make

    def __missing__(self, run: Run) -> T:
        value = self._make(run)
        if not run.closed:
            self[run] = value
            run.on_close.append(lambda: self.pop(run))
        return value
