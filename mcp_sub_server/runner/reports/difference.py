"""For a text that the client garbled: where what it printed differs from what was sent."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.rules.decoder import decode
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import redact_text

_CONTEXT, _MAX_DIFFERENT, _MAX_COMPARED = 30, 80, 4096
# A long line is recorded only in part, so its string may have no end.
_TEXT_MEMBER = re.compile(r'"text":\s*"((?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*)')


class Difference(NamedTuple):
    before: str
    sent: str
    printed: str
    after: str

    def lines(self) -> dict[str, str]:
        """By label. What differs is between [[ and ]]."""
        parts = {"text sent": self.sent, "printed": self.printed}
        return {
            label: printable(f"{self.before}[[{part}]]{self.after}")
            for label, part in parts.items()
        }


def difference(records: Sequence[Record], cited: Sequence[int]) -> Difference | None:
    line = next((each for each in records if each.n in cited and each.kind == "output"), None)
    if line is None:
        return None
    printed = line.shown_data.decode(errors="replace")
    messages = decode(record for record in records if record.n < line.n)
    texts = [text for sent in messages if sent.sender == "server" for text in _strings(sent.value)]
    tokens = line.fields.get("tokens", ())
    texts = [text for text in texts if any(token in text for token in tokens)] or texts
    if member := _TEXT_MEMBER.search(printed):
        printed = json.loads(f'"{member[1]}"', strict=False)
    else:  # a program that prints the text as it is, line by line
        texts = [part for text in texts for part in text[:_MAX_COMPARED].splitlines()]

    def likeness(text: str) -> float:
        return SequenceMatcher(None, text[:_MAX_COMPARED], printed).quick_ratio()

    sent = redact_text(max(texts, key=likeness, default=""))
    if line.fields.get("omitted") and sent.startswith(printed[:-1]):
        return None  # they differ in the part that was not recorded
    return _between(sent, printed) if sent not in ("", printed) else None


def _between(sent: str, printed: str) -> Difference:
    start = _common_start(sent, printed)
    sent, printed = sent.removeprefix(start), printed.removeprefix(start)
    end = _common_start(sent[::-1], printed[::-1])[::-1]
    sent, printed = (shorten(text.removesuffix(end), _MAX_DIFFERENT) for text in (sent, printed))
    return Difference(start[-_CONTEXT:], sent, printed, end[:_CONTEXT])


def _common_start(one: str, other: str) -> str:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return one[: next(differing, len(other))]


def _strings(value: object) -> Iterator[str]:
    waiting = [value]  # a case may nest deeper than Python can recurse
    while waiting:
        match waiting.pop():
            case str(text):
                yield text
            case dict(members):
                waiting += members.values()
            case list(items):
                waiting += items
