"""Who sent each frame of a log, to which server, and when: from the words around it.

No logger's format is known in advance, so each way to read the labels is tried against the frames
themselves. Words such as "sent" and "received" are believed if they agree with the methods that
only one side can send. A label is taken to name a server if splitting the log by it keeps each
response with its request.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from mcp_sub_server.protocol import era, meta
from mcp_sub_server.protocol.jsonrpc import is_id, member
from mcp_sub_server.protocol.methods import INITIALIZED
from mcp_sub_server.rules.bodies import parse_json
from mcp_sub_server.rules.captures.capture import Found
from mcp_sub_server.rules.checks.message import sender_of
from mcp_sub_server.rules.messages import OTHER_SIDE, Side

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?")

_NAMES = {"client": "(?:client|editor|host|local|c)", "server": "(?:server|upstream|remote|s)"}
_TO, _FROM = r"(?: ?(?:[-=]*>+|→) ?| to |2)", r" ?(?:<+[-=]*|←) ?"
# Words that name the sender.
_SENT_BY = {
    side: re.compile(
        rf"\b(?:{_NAMES[side]}{_TO}{_NAMES[other]}|{_NAMES[other]}{_FROM}{_NAMES[side]}"
        rf"|(?:from|sender|source) (?:the )?{side}|to (?:the )?{other})\b"
    )
    for side, other in OTHER_SIDE.items()
}
# Pairs of words that tell two directions apart, but do not say which side wrote the log.
_OPPOSITES = [
    (re.compile(one), re.compile(other))
    for one, other in (
        (
            r"\b(?:sen[dt]|sending|tx|out(?:bound|going)?|wr[io]te)\b",
            r"\b(?:re?cv|receiv\w+|rx|in(?:bound|coming)?|read)\b",
        ),
        (r"\bstdin\b", r"\bstdout\b"),
        (r"→|[-=>]>|(?<!\S)>(?!\S)", r"←|<[-=<]|(?<!\S)<(?!\S)"),
        (r"\bclient\b", r"\bserver\b"),
    )
]

_TAG = re.compile(r"\[([^\[\]]+)\]|(?<![\w.-])([\w.-]+)=\"?([^\s\"]+)|^(\S+)\s+\|")
_NAMES_NOTHING = re.compile(
    r"\d\d:\d\d|^\d{10}[\d.]*$|^\s*(?:trace|debug|info|warn\w*|error)\s*$", re.I
)
_MAX_LABELS = 32


def by_conversation(frames: list[Found]) -> dict[str, list[Found]]:
    """The frames of each conversation by its name, with their senders and times filled in."""
    values = [parse_json(found.data).value for found in frames]
    for found in frames:
        found.time = _time_of(found)
    _tell_senders(frames, values)
    for found, value in zip(frames, values, strict=True):
        # An error with no id has no request to tell its sender, and servers are what send them.
        if member(value, "error") and value.get("id") is None:
            found.sender = found.sender or "server"
    # A server's own log lines, which repeat frames, often end up in its host's log.
    labelled = {repr(value) for found, value in zip(frames, values, strict=True) if found.sender}
    kept = [
        (found, value)
        for found, value in zip(frames, values, strict=True)
        if found.sender or value is None or repr(value) not in labelled
    ]
    names = _conversation_names(kept)
    of_whole_frames = {name for name, (_, value) in zip(names, kept, strict=True) if value}
    groups: dict[str, list[Found]] = {}
    current = ""
    for (found, _), name in zip(kept, names, strict=True):
        # A cut frame may have lost its label too, and then stays with the frame before it.
        current = name if name in of_whole_frames else current
        groups.setdefault(current or "capture", []).append(found)
    return groups


def _time_of(found: Found) -> float:
    if match := _TIME.search(" ".join([found.prefix, *found.envelope.values()])):
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(match[0])
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return 0


def _words_around(found: Found) -> str:
    members = (
        f"{name} {value}" if name in ("from", "to", "sender", "source") else value
        for name, value in found.envelope.items()
    )
    text = " | ".join([found.prefix, *members])
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_|(?<=\w)-(?=\w)", " ", text).lower()


def _tell_senders(frames: list[Found], values: list[Any]) -> None:
    """Labels are trusted only if they agree with the methods that just one side can send."""
    words = list(map(_words_around, frames))
    known = _senders_by_content(values)
    readings = [[_one_of(text, _SENT_BY["client"], _SENT_BY["server"]) for text in words]]
    for one, other in _OPPOSITES:
        readings += [
            [_one_of(text, *pair) for text in words] for pair in ((one, other), (other, one))
        ]
    for index, senders in enumerate(readings):
        votes = Counter(
            labelled == actual
            for labelled, actual in zip(senders, known, strict=True)
            if labelled and actual
        )
        # A peer may send a method that is not its own, so a few may disagree.
        is_believed = votes[True] >= votes[False] if index == 0 else votes[True] > 9 * votes[False]
        tells_apart = index == 0 or {"client", "server"} <= set(senders)
        if is_believed and tells_apart and any(senders):
            for found, sender in zip(frames, senders, strict=True):
                found.sender = found.sender or sender
            return


def _one_of(text: str, of_client: re.Pattern[str], of_server: re.Pattern[str]) -> Side | None:
    is_client, is_server = bool(of_client.search(text)), bool(of_server.search(text))
    return None if is_client == is_server else "client" if is_client else "server"


def _senders_by_content(values: list[Any]) -> list[Side | None]:
    requests = (value for value in values if member(value, "method") and "id" in value)
    only_client_asks = all(sender_of(request) == "client" for request in requests)
    return [
        "server"
        if era.is_initialize_result(value)
        or (only_client_asks and member(value, "result") is not None)
        else sender_of(value)
        for value in values
    ]


def _conversation_names(frames: list[tuple[Found, Any]]) -> list[str]:
    """Name each frame by the label that splits the log into whole conversations, if any does."""
    labels = [dict(_labels_of(found)) for found, _ in frames]
    values = [value for _, value in frames]
    common = Counter(key for each in labels for key in each).most_common(_MAX_LABELS)
    splits = [[each.get(key, "") for each in labels] for key, _ in common]
    whole = [names for names in splits if len(set(names)) > 1 and _keeps_together(names, values)]
    return min(
        whole,
        key=lambda names: (_reused_ids(names, values), len(set(names))),
        default=[""] * len(frames),
    )


def _labels_of(found: Found) -> Iterator[tuple[str, str]]:
    """Each label's key, such as its place among the bracketed tags, and its value."""
    tags = [(tag[2], tag[1] or tag[3] or tag[4]) for tag in _TAG.finditer(found.prefix)]
    named = [
        (key, value)
        for key, value in (*tags, *found.envelope.items())
        if not _NAMES_NOTHING.search(value)
    ]
    for place, (key, value) in enumerate(named):
        yield key or f"#{place}", value


def _keeps_together(names: list[str], values: list[Any]) -> bool:
    """Whether each response and notification has the same name as its request."""
    asked = {
        (name, key) for name, value in zip(names, values, strict=True) for key in _opens(value)
    }
    anywhere = {key for _, key in asked}
    return all(
        (name, key) in asked or key not in anywhere
        for name, value in zip(names, values, strict=True)
        if (key := _follows_from(value)) is not None
    )


def _opens(value: Any) -> list[Any]:
    is_request = isinstance(member(value, "method"), str) and is_id(value.get("id"))
    return [("id", value["id"]), ("method", value["method"])] if is_request else []


def _follows_from(value: Any) -> Any:
    method = member(value, "method")
    if method == INITIALIZED:
        return "method", "initialize"
    request_id = meta.of(value).get(meta.SUBSCRIPTION_ID) if method else member(value, "id")
    if is_id(request_id):
        return "id", request_id
    is_update = method == "notifications/resources/updated"
    return ("method", "resources/subscribe") if is_update else None


def _reused_ids(names: list[str], values: list[Any]) -> int:
    used = [(name, value["id"]) for name, value in zip(names, values, strict=True) if _opens(value)]
    return len(used) - len(set(used))
