"""Finding where a JSON object or array ends, by its brackets alone.

It may be cut, or nested more deeply than any parser goes.
"""

import re

_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[{}\[\]]|\n(?:[ \t]*+\n)*+')
# How the next line of indented JSON begins. A new message or a new line of a log does not.
_GOES_ON = re.compile(
    r'[ \t]*+["}\]]|[ \t]++(?:[{\[]|[-\d.eE+]+,?\s*$|(?:true|false|null)\b)', re.M
)


def end_of(text: str, start: int) -> tuple[int, bool]:
    """Where the value that opens at `start` ends, and whether its brackets closed there."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        first = token[0][0]
        if first in "{[":
            depth += 1
        elif first in "}]":
            depth -= 1
            if depth == 0:
                return token.end(), True
        elif first == "\n" and not _goes_on(text, start, token.start(), token.end()):
            return token.start(), False
    return len(text), False


def _goes_on(text: str, start: int, line_end: int, next_line: int) -> bool:
    last = text[max(start, line_end - 80) : line_end].rstrip()[-1:]
    following = text[next_line : next_line + 400].lstrip(" \t")[:1]
    is_between_members = last in ("{", "[", ",") or following in ("}", "]")
    return is_between_members and bool(_GOES_ON.match(text, next_line))


class LineCounter:
    """The line of each of a rising series of positions."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._line = 1

    def at(self, position: int) -> int:
        self._line += self._text.count("\n", self._position, position)
        self._position = position
        return self._line
