"""The formats of the keys and values in `_meta`."""

import re
from collections.abc import Iterator

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.violation import json_path, show
from mcp_sub_server.rules.model import Problem, members

_LABEL = r"[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*/)?(?:[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)?", re.A)

# W3C Trace Context, 3.2: version, trace id, parent id and flags. Later versions may add fields.
_TRACEPARENT = re.compile(
    r"(?!ff|00-.{53})[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?"
)
# One member of each comma-separated list: W3C Trace Context, 3.3, and W3C Baggage, 3.
_LIST_MEMBERS = {
    "tracestate": re.compile(r"([a-z0-9][a-z0-9_*/@-]*=[ -<>-~]+)?"),
    "baggage": re.compile(r"[\w!#$%&'*+.^`|~-]+[ \t]*=[ \t]*+[!#-:<-\[\]-~]*[ \t]*(;.*)?", re.A),
}


def check_meta_keys(message: Json) -> Iterator[Problem]:
    holder = "result" if "result" in message else "params"
    for key in members(message, holder, "_meta"):
        if not _KEY.fullmatch(key):
            expected = "keys like name or com.example/name"
            yield Problem("meta.keys", f"$.{holder}._meta", expected, show(key))


def check_extension_names(request: Json) -> Iterator[Problem]:
    for name in members(meta.of(request), meta.CLIENT_CAPABILITIES, "extensions"):
        if "/" not in name or not _KEY.fullmatch(name):
            path = json_path(["params", "_meta", meta.CLIENT_CAPABILITIES, "extensions"])
            yield Problem("c.extension-name", path, "names like com.example/name", show(name))


def check_trace_context(request: Json) -> Iterator[Problem]:
    fields = meta.of(request)
    for key in ("traceparent", *_LIST_MEMBERS):
        if key in fields and not (isinstance(fields[key], str) and _has_format(key, fields[key])):
            path = json_path(["params", "_meta", key])
            yield Problem("c.trace-context", path, f"the W3C format of {key}", show(fields[key]))


def _has_format(key: str, text: str) -> bool:
    if key == "traceparent":
        return bool(_TRACEPARENT.fullmatch(text))
    listed = text.split(",") if text else []
    return all(_LIST_MEMBERS[key].fullmatch(it.strip(" \t")) for it in listed)
