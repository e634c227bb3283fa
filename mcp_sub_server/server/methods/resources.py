"""Listing and reading resources."""

import base64

from mcp_sub_server.protocol.errors import INTERNAL_ERROR, ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.scenarios.base import Contents, Failure, Resource, Template
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.methods.paging import page


async def list_resources(call: Call) -> Json:
    resources = await call.run.state.resources(call.scope)
    return page(call, "resources", resources, lambda it: it.uri, describe)


async def list_templates(call: Call) -> Json:
    templates = call.run.scenario.templates()
    return page(call, "resourceTemplates", templates, lambda it: it.uri_template, describe)


def describe(item: Resource | Template) -> Json:
    entry = {"uri": item.uri} if isinstance(item, Resource) else {"uriTemplate": item.uri_template}
    entry["name"] = item.name
    if item.description:
        entry["description"] = item.description
    if item.mime_type:
        entry["mimeType"] = item.mime_type
    return entry


async def read(call: Call) -> Json:
    uri = call.params["uri"]
    try:
        contents = await look_up(call, uri)
    except Failure as failure:
        raise ProtocolError(INTERNAL_ERROR, str(failure), {"uri": uri}) from None
    if contents is None:
        call.event("resources/miss", uri=shorten(uri, 2000))
        code, message = call.revision.resource_not_found_code, f"resource not found: {shorten(uri)}"
        raise ProtocolError(code, message, {"uri": uri}, rule="res.not-found")
    return {"contents": [describe_contents(uri, contents)]}


async def look_up(call: Call, uri: str) -> Contents | None:
    """Read for a client, whether by resources/read or through a tool."""
    served = call.run.state
    contents = await served.peek(call.scope, uri)
    if contents is not None:
        event = "resources/read" if call.method == "resources/read" else "tools/read"
        call.event(event, uri=shorten(uri, 2000), version=contents.version)
        await served.was_read(call.scope, uri, contents)
    return contents


def describe_contents(uri: str, contents: Contents) -> Json:
    if isinstance(contents.body, str):
        return {"uri": uri, "mimeType": contents.mime_type, "text": contents.body}
    blob = base64.b64encode(contents.body).decode()
    return {"uri": uri, "mimeType": contents.mime_type, "blob": blob}
