"""Log lines, made from records. People grep for these, so their wording is public."""

import re
from typing import Any

import orjson

from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import redact_text

LEVELS = ("debug", "info", "warn", "error", "silent")

# Event -> its level, and what follows "[event] ". A line with {uris} is repeated for each.
_EVENTS = {
    "initialize": ("info", "client connected"),
    "server/discover": ("info", "client connected"),
    "initialized": ("debug", "received"),
    "client": ("debug", "name={name} version={version} revision={revision}"),
    "resources/list": ("info", "requested"),
    "resources/templates/list": ("info", "requested"),
    "resources/read": ("info", "uri={uri} version={version}"),
    "resources/subscribe": ("info", "uri={uri}"),
    "resources/unsubscribe": ("info", "uri={uri}"),
    "subscriptions/listen": ("info", "id={id} kinds={kinds}"),
    "subscriptions/end": ("info", "id={id} how={how}"),
    "resource/update": ("info", "uri={uri} version={version}"),
    "run/reset": ("info", "requested"),
    "review/restart": ("info", "version=1"),
    "tools/list": ("info", "requested"),
    "tools/call": ("info", "name={name}"),
    "tools/read": ("info", "uri={uri} version={version}"),
    "prompts/list": ("info", "requested"),
    "prompts/get": ("info", "name={name}"),
    "completion/complete": ("debug", "argument={argument}"),
    "logging/setLevel": ("debug", "level={level}"),
    "input/ask": ("info", "method={method}"),
    "request/stopped": ("debug", "name={name}"),
    "ping": ("debug", "requested"),
    "request/cancel": ("debug", "id={id}"),
    "stream/open": ("debug", "resumed={resumed}"),
    "session/end": ("debug", "reason={reason}"),
    "refused": ("warn", "method={method} code={code} {message}"),
    "hint": ("warn", "{message}"),
    "error": ("error", "{message}"),
}
_BARE = re.compile(r"[!#-~]+")


def printable(text: str) -> str:
    """Hide credentials, and escape whatever could end a line, move a cursor or reorder text."""
    return _escaped(redact_text(text))


def _escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _word(value: Any) -> str:
    """A value as one word, quoted if it could be read as several."""
    if isinstance(value, list):
        return ",".join(map(_word, value)) or "none"
    if isinstance(value, str) and _BARE.fullmatch(value):
        return shorten(value, 2000)
    return shorten(orjson.dumps(value).decode(), 2000)


def _in_a_line(text: str) -> str:
    # Without "] ", a client's text cannot be mistaken for one of our lines by a search.
    return printable(text).replace("] ", "]\\x20")


def log_lines(record: Record) -> list[tuple[str, str]]:
    """The level and text of each log line for a record. Most records have none."""
    fields = record.fields
    if record.kind == "out":
        method = fields.get("method", "")
        if not method.startswith("notifications/"):
            return []
        uri = f" uri={_in_a_line(_word(fields['uri']))}" if "uri" in fields else ""
        return [("info", f"[notification/send] {method}{uri}")]
    if record.kind == "finding":
        return [("warn", f"[finding] rule={fields['rule']} {_in_a_line(fields['detail'])}")]
    if record.kind == "fault":
        return [("info", f"[fault] case={fields['case']}")]
    if record.kind != "event" or fields["event"] not in _EVENTS:
        return []
    event = fields["event"]
    level, template = _EVENTS[event]
    words = {name: value if name == "message" else _word(value) for name, value in fields.items()}
    texts = [template.format_map(words), *(f"uri={_word(uri)}" for uri in fields.get("uris", ()))]
    return [(level, f"[{event}] {_in_a_line(text)}") for text in texts]


def wire_lines(record: Record) -> list[str]:
    """A record's bytes for `--wire`: `>` came from the client, `<` went to it."""
    if record.kind == "close":
        return [f"#{record.wire} * {record.fields['how']} by {record.fields['by']}"]
    if record.kind not in ("request", "in", "out"):
        return []
    request = record.to_json() if record.kind == "request" else None  # the body may repeat a header
    text = record.shown_data.decode(errors="backslashreplace")
    if request:
        head = [f"{request['verb']} {request['target']} HTTP/{request['http']}"]
        head += [f"{name}: {value}" for name, value in request["headers"]]
        text = "\n".join([*head, "", text])
    elif record.fields.get("step") == "head":
        text = text.replace("\r\n", "\n")
    arrow = "<" if record.kind == "out" else ">"
    lines = text.removesuffix("\n").split("\n") if text else []
    return [f"#{record.wire} {arrow} {_escaped(line)}".rstrip() for line in lines]
