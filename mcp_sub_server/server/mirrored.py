"""Headers that repeat part of a modern request. A gateway acts on them and we on the body."""

import re
from decimal import Decimal
from typing import Any

from mcp_sub_server.protocol import errors, headers
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.server.call import Call

_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def check_mirrored(call: Call, name: str, expected: Any, *, encoded: bool = False) -> None:
    assert call.header is not None
    value = call.header(name)
    if value is None:
        raise _mismatch(call, name, "it is missing")
    try:
        value = headers.decode_value(value) if encoded else value
    except ValueError as error:
        raise _mismatch(call, name, str(error)) from None
    if value != expected and not _spells(value, expected):
        raise _mismatch(call, name, f"it is {show(value)}, but the body has {show(expected)}")


def check_arguments(call: Call, input_schema: Json, arguments: Json) -> None:
    """The Mcp-Param-* header of each argument that is marked `x-mcp-header`."""
    if call.header is None:
        return
    for name, value in headers.mirrored_arguments(input_schema, arguments).items():
        if isinstance(value, str | int | float):
            check_mirrored(call, name, value, encoded=True)
        elif call.header(name) is not None:
            raise _mismatch(call, name, "the body has no value for it to mirror")


def without_marks(schema: Any) -> Any:
    """An input schema for the revisions that have no `x-mcp-header`."""
    if not isinstance(schema, dict):
        return schema
    plain = {key: value for key, value in schema.items() if key != "x-mcp-header"}
    if "properties" in plain:
        plain["properties"] = {key: without_marks(it) for key, it in plain["properties"].items()}
    return plain


def _spells(text: str, value: Any) -> bool:
    if isinstance(value, bool):
        return text == str(value).lower()
    # Integers are compared as numbers, so 42.0 is 42.
    return not isinstance(value, str) and bool(_DECIMAL.fullmatch(text)) and Decimal(text) == value


def _mismatch(call: Call, name: str, problem: str) -> ProtocolError:
    detail = f"header {name}: {problem}"
    call.finding("c.version-header" if name == headers.PROTOCOL_VERSION else "c.headers", detail)
    return ProtocolError(errors.HEADER_MISMATCH, detail, status=400, rule="http.header-mismatch")
