"""Listing and reading resources, and the pagination that all lists share.

A list is sorted, and a cursor names the last item that was sent. So the server keeps nothing for a
cursor, and the cursor stays valid when items are added or removed.
"""

import base64
from bisect import bisect_right
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import TypeVar

from mcp_sub_server.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.request import Request
from mcp_sub_server.server.scenarios.base import BY_URI, Contents, Failure, Resource, Template


async def list_resources(request: Request) -> Json:
    run, cursor = request.run, request.params.get("cursor")
    after = "" if cursor is None else _read_cursor("resources", cursor)
    # One more than a page holds, which shows whether there is a next page.
    resources = await run.state.resources(request.scope, after, run.settings.page_size + 1)
    return page(request, "resources", resources, BY_URI, describe)


async def list_templates(request: Request) -> Json:
    templates = request.run.scenario.templates()
    return page(request, "resourceTemplates", templates, attrgetter("uri_template"), describe)


def describe(item: Resource | Template) -> Json:
    entry = {"uri": item.uri} if isinstance(item, Resource) else {"uriTemplate": item.uri_template}
    entry["name"] = item.name
    if item.description:
        entry["description"] = item.description
    if item.mime_type:
        entry["mimeType"] = item.mime_type
    return entry


async def read(request: Request) -> Json:
    uri = request.params["uri"]
    try:
        contents = await look_up(request, uri)
    except Failure as failure:
        raise ProtocolError(INTERNAL_ERROR, str(failure), {"uri": uri}) from None
    if contents is None:
        request.sender.record_event("resources/miss", uri=shorten(uri, 2000))
        code = request.revision.resource_not_found_code
        message = f"resource not found: {shorten(uri)}"
        raise ProtocolError(code, message, {"uri": uri}, rule="res.not-found")
    return {"contents": [describe_contents(uri, contents)]}


async def look_up(request: Request, uri: str) -> Contents | None:
    """Read for a client, whether by resources/read or through a tool."""
    served = request.run.state
    contents = await served.peek(request.scope, uri)
    if contents is not None:
        event = "resources/read" if request.method == "resources/read" else "tools/read"
        request.sender.record_event(event, uri=shorten(uri, 2000), version=contents.version)
        await served.was_read(request.scope, uri, contents)
    return contents


def describe_contents(uri: str, contents: Contents) -> Json:
    if isinstance(contents.body, str):
        return {"uri": uri, "mimeType": contents.mime_type, "text": contents.body}
    blob = base64.b64encode(contents.body).decode()
    return {"uri": uri, "mimeType": contents.mime_type, "blob": blob}


# Pagination

T = TypeVar("T")


def page(
    request: Request,
    member: str,
    items: Iterable[T],
    key: Callable[[T], str],
    describe: Callable[[T], Json],
) -> Json:
    ordered = sorted(items, key=key)
    cursor = request.params.get("cursor")
    start = 0 if cursor is None else bisect_right(ordered, _read_cursor(member, cursor), key=key)
    end = start + request.run.settings.page_size
    request.sender.record_event(request.method)
    result: Json = {member: [describe(item) for item in ordered[start:end]]}
    if end < len(ordered):
        result["nextCursor"] = _cursor(member, key(ordered[end - 1]))
    return result


def _cursor(member: str, last: str) -> str:
    return base64.urlsafe_b64encode(f"{member}:{last}".encode()).decode()


def _read_cursor(member: str, cursor: str) -> str:
    try:
        last = base64.urlsafe_b64decode(cursor).decode().partition(":")[2]
    except ValueError:
        last = ""
    if cursor != _cursor(member, last):
        message = "$.params.cursor: this list gave out no such cursor"
        raise ProtocolError(INVALID_PARAMS, message, rule="page.cursor")
    return last
