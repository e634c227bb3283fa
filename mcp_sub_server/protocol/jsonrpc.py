"""JSON-RPC 2.0 as MCP uses it: reading bytes, telling messages apart, and building them.

A message stays a plain dict, as it was parsed. The functions that take `Any` are safe on any JSON
value, so they can look at a message before it is validated, or explain one that is invalid.
"""

from enum import StrEnum
from typing import Any, TypeGuard

import orjson

from mcp_sub_server.protocol.errors import PARSE_ERROR, ProtocolError, refusal
from mcp_sub_server.protocol.revisions import Revision

Json = dict[str, Any]
# JSON Schema counts 1.0 as an integer, so a valid id may load as a float.
RequestId = str | int | float

MAX_DEPTH = 64


class Kind(StrEnum):
    REQUEST = "request"
    NOTIFICATION = "notification"
    RESULT = "result"
    ERROR = "error"


def parse(data: bytes, max_depth: int = MAX_DEPTH) -> Any:
    """Load one JSON value, or raise the ProtocolError to respond with."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:  # orjson's own limit, far beyond ours
            raise _too_deep(max_depth) from None
        raise ProtocolError(
            PARSE_ERROR, f"not JSON: {error}", status=400, rule="rpc.errors"
        ) from None
    # Few frames have enough brackets to be too deep, so most are never walked.
    if data.count(b"{") + data.count(b"[") > max_depth and _deeper_than(value, max_depth):
        raise _too_deep(max_depth)
    return value


def parse_or_none(data: bytes) -> Any:
    """For bytes that need not be JSON, such as the body of an HTTP error."""
    try:
        return parse(data)
    except ProtocolError:
        return None


def _too_deep(limit: int) -> ProtocolError:
    return refusal(f"JSON is nested too deeply: the limit is {limit} levels")


def _deeper_than(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def classify(message: Any) -> Kind | None:
    """Say what a message is by its members, or None if it is none or several of the four.

    The official unions cannot: they let a request with a null id pass as a notification.
    """
    if type(message) is not dict:
        return None
    if "method" in message:
        if "result" in message or "error" in message:
            return None
        return Kind.REQUEST if "id" in message else Kind.NOTIFICATION
    if "result" in message:
        return None if "error" in message else Kind.RESULT
    return Kind.ERROR if "error" in message else None


def method_of(message: Any) -> str:
    """The method of a message that has not been validated, or "" if it has none."""
    method = message.get("method") if type(message) is dict else None
    return method if type(method) is str else ""


def expects_reply(message: Any, revision: Revision) -> bool:
    """False for what is plainly a notification or a response, however faulty (rpc.reply)."""
    if type(message) is list and message and revision.batches:
        return any(type(part) is list or expects_reply(part, revision) for part in message)
    if type(message) is not dict:
        return True
    if "method" in message:
        return "id" in message or not method_of(message)
    return "result" not in message and "error" not in message


def is_id(value: Any) -> TypeGuard[RequestId]:
    """Whether `value` is an id or token that can be echoed unchanged."""
    if type(value) is float:
        # An integer beyond 64 bits loads as a float, and has lost digits by then.
        return value.is_integer() and abs(value) < 2**53
    return type(value) is int or type(value) is str


def readable_id(message: Any) -> RequestId | None:
    """The id that an error about `message` should echo. A response is never answered."""
    if type(message) is not dict or classify(message) in (Kind.RESULT, Kind.ERROR):
        return None
    value = message.get("id")
    return value if is_id(value) else None


def request(request_id: RequestId, method: str, params: Json | None = None) -> Json:
    message: Json = {"jsonrpc": "2.0", "id": request_id, "method": method}
    if params is not None:
        message["params"] = params
    return message


def notification(method: str, params: Json | None = None) -> Json:
    message: Json = {"jsonrpc": "2.0", "method": method}
    if params is not None:
        message["params"] = params
    return message


def result(request_id: RequestId, value: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": value}


def error(request_id: RequestId | None, failure: ProtocolError, revision: Revision) -> Json:
    if request_id is None and revision.optional_error_id:
        return {"jsonrpc": "2.0", "error": failure.to_json()}
    return {"jsonrpc": "2.0", "id": request_id, "error": failure.to_json()}


def checkable(message: Any, revision: Revision) -> Any:
    """Older schemas allow no error about an unreadable id, so it is checked as if it had one."""
    if classify(message) is Kind.ERROR and message.get("id") is None:
        return message if revision.optional_error_id else {**message, "id": 0}
    return message


def member(value: Any, *path: str) -> Any:
    """The value at `path` in a message that has not been validated, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def members(value: Any, *path: str) -> Json:
    """The object at `path`, or an empty one."""
    found = member(value, *path)
    return found if isinstance(found, dict) else {}
