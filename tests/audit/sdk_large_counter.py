"""The counter on the official Python SDK, over stdio, with a resource of 3 MB."""

import sys
from pathlib import Path

import anyio

sys.path.insert(0, str(Path(__file__).parents[1] / "peers"))

import sdk_board
import sdk_counter


class Padded(int):
    def __add__(self, other):
        return Padded(int(self) + other)

    def __str__(self):
        return str(int(self)).ljust(3_000_000)


sdk_counter.value = Padded()
anyio.run(sdk_board.serve_stdio)
