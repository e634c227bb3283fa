"""The rules of Streamable HTTP that a request's headers show."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from mcp_sub_server.protocol import headers, meta, sse
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.model import Problem

# Looks up a request header by its name, in any letter case.
Header = Callable[[str], str | None]

_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def check_accept_header(verb: str, accept: str | None) -> Problem | None:
    """For a POST or a GET."""
    listed = headers.accepted_types(accept or "")
    if sse.MEDIA_TYPE not in listed:
        missing = sse.MEDIA_TYPE
    elif verb == "POST" and headers.JSON_MEDIA_TYPE not in listed:
        missing = headers.JSON_MEDIA_TYPE
    else:
        return None
    summary = f"Accept {show(accept or '')} lacks {missing}"
    return header_problem("c.accept", "Accept", f"a list with {missing}", accept, summary)


def check_content_type(content_type: str | None) -> Problem | None:
    """For a POST."""
    if headers.media_type(content_type or "") == headers.JSON_MEDIA_TYPE:
        return None
    return header_problem("c.content-type", "Content-Type", headers.JSON_MEDIA_TYPE, content_type)


def check_session_header(session_id: str | None) -> Problem | None:
    """For a legacy request other than initialize, to a server that has given out a session id."""
    if session_id:
        return None
    summary = f"{headers.SESSION_ID} was not sent back"
    return header_problem("c.session", headers.SESSION_ID, "the session's id", None, summary)


def check_version_header(version: str | None, agreed: Revision) -> Problem | None:
    """For a legacy request after initialize."""
    if version == agreed.name:
        return None
    name = headers.PROTOCOL_VERSION
    if version is None:
        return header_problem("c.version-header", name, agreed.name, None, f"{name} is missing")
    summary = f"{agreed} was agreed, but {show(version)} was sent"
    return header_problem("c.version-agreed", name, agreed.name, version, summary)


def check_mirrored_headers(request: Json, header: Header) -> Problem | None:
    """For a modern request that has passed `check_request_meta`.

    Its headers repeat the version, the method and what the method acts on, for gateways.
    """
    method, params = request["method"], request["params"]
    version = params["_meta"][meta.PROTOCOL_VERSION]
    if (sent := header(headers.PROTOCOL_VERSION)) != version:
        return _mismatch(headers.PROTOCOL_VERSION, sent, version)
    if (sent := header(headers.METHOD)) != method:
        return _mismatch(headers.METHOD, sent, method)
    name = params.get(headers.NAMED_BY[method]) if method in headers.NAMED_BY else None
    # If it is no string, the schema says what is wrong.
    return _check_encoded(headers.NAME, header(headers.NAME), name) if type(name) is str else None


def check_mirrored_arguments(input_schema: Json, arguments: Any, header: Header) -> Problem | None:
    """The Mcp-Param-* header of each tool argument that is marked `x-mcp-header`."""
    for name, value in headers.mirrored_arguments(input_schema, arguments).items():
        sent = header(name)
        if isinstance(value, str | int | float):
            if problem := _check_encoded(name, sent, value):
                return problem
        elif sent is not None:
            summary = f"header {name}: the body has no value for it to mirror"
            return header_problem("c.headers", name, "none, as the body has none", sent, summary)
    return None


def _check_encoded(name: str, sent: str | None, value: Any) -> Problem | None:
    if sent is None:
        return _mismatch(name, None, value)
    try:
        text = headers.decode_value(sent)
    except ValueError as error:
        expected = "visible ASCII, or base64 of UTF-8 text"
        return header_problem("c.headers", name, expected, sent, f"header {name}: {error}")
    return None if text == value or _spells(text, value) else _mismatch(name, text, value)


def _spells(text: str, value: Any) -> bool:
    if isinstance(value, bool):
        return text == str(value).lower()
    # Integers are compared as numbers, so 42.0 is 42.
    return not isinstance(value, str) and bool(_DECIMAL.fullmatch(text)) and Decimal(text) == value


def _mismatch(name: str, sent: str | None, value: Any) -> Problem:
    rule = "c.version-header" if name == headers.PROTOCOL_VERSION else "c.headers"
    how = "it is missing" if sent is None else f"it is {show(sent)}, but the body has {show(value)}"
    return header_problem(
        rule, name, f"{show(value)} as in the body", sent, f"header {name}: {how}"
    )


def header_problem(
    rule: str, name: str, expected: str, sent: str | None, summary: str = ""
) -> Problem:
    got = "nothing" if sent is None else show(sent)
    return Problem(rule, f"header {name}", expected, got, summary=summary)
