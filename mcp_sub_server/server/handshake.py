"""How client and server learn each other's version, capabilities and name.

In the legacy era `initialize` agrees on them once, and a session remembers them. In the modern era
the client sends its own with each request, and may ask for the server's with `server/discover`.
Since a modern client need not ask, each result names the server too (`with_modern_members`).
"""

import secrets
from dataclasses import replace
from typing import Any

import orjson

from mcp_sub_server import __version__
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.errors import refusal, shorten
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.request import Request, Sender
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import SHARED, Session

_MAX_CAPABILITY_BYTES = 1024


def negotiate(run: Run, message: Any) -> Revision:
    """The revision that an initialize asks for if we have it, else our newest (init.version)."""
    wanted = member(message, "params", "protocolVersion")
    return next((revision for revision in run.legacy if revision.name == wanted), run.legacy[-1])


async def open_session(run: Run) -> Session:
    """A session with no revision yet. On HTTP+SSE it exists before initialize does."""
    session_id = secrets.token_hex(16)  # session.id
    session = Session(session_id, "", session_id if run.state.starts_over else SHARED)
    await run.store.add_session(session)
    if session.scope != SHARED:
        await run.state.add_scope(session.scope)
    return session


async def initialize(request: Request) -> Json:
    if request.sender.session and request.sender.session.revision:
        raise refusal("this session is initialized already")
    session = request.sender.session or await open_session(request.run)
    agreed: Json = {
        "revision": request.revision.name,
        "client_info": _name_and_version(request.params["clientInfo"]),
        "capabilities": _usable_capabilities(request.params["capabilities"]),
    }
    await request.run.store.update_session(session.id, **agreed)
    if request.run.settings.strict:  # no other run looks for an id that is used again
        await request.run.store.use_id(session.id, request.id)
    request.sender.session = replace(session, **agreed)
    request.sender.name = request.sender.session.client_info["name"]
    request.sender.record_event("initialize")
    record_client(request.sender, request.params["clientInfo"])
    return {
        "protocolVersion": request.revision.name,
        "capabilities": _server_capabilities(request),
        "serverInfo": SERVER_INFO,
    }


def _usable_capabilities(capabilities: Json) -> Json:
    """Those that the server can use, each in a bounded size, since every session keeps them."""
    return {
        name: value if len(orjson.dumps(value)) <= _MAX_CAPABILITY_BYTES else {}
        for name, value in capabilities.items()
        if name in ("sampling", "elicitation", "roots")
    }


async def discover(request: Request) -> Json:
    request.sender.record_event("server/discover")
    record_client(request.sender, meta.of(request.message).get(meta.CLIENT_INFO, {}))
    return {
        # Only these can be named in `_meta`. The legacy ones are reached through initialize.
        "supportedVersions": [revision.name for revision in request.run.modern],
        "capabilities": _server_capabilities(request),
    }


async def ping(request: Request) -> Json:
    request.sender.record_event("ping")
    return {}


# What each side says of itself

SERVER_INFO = {"name": "mcp-sub-server", "version": __version__}


def _server_capabilities(request: Request) -> Json:
    declared: Json = {"resources": {"subscribe": True, "listChanged": True}}
    for name, can_change in request.run.scenario.offers.items():
        declared[name] = {"listChanged": True} if can_change else {}
    if not request.revision.completions_capability:  # the method is older than its capability
        declared.pop("completions", None)
    return declared


def _name_and_version(client_info: Json) -> Json:
    """The members of a valid clientInfo that we keep, cut to a bounded length."""
    return {key: shorten(client_info.get(key, "")) for key in ("name", "version")}


def record_client(sender: Sender, client_info: Json) -> None:
    sender.record_event("client", **_name_and_version(client_info), revision=sender.revision.name)


_CACHEABLE = frozenset(
    {
        "server/discover",
        "resources/list",
        "resources/templates/list",
        "resources/read",
        "tools/list",
        "prompts/list",
    }
)


def with_modern_members(method: str, result: Json) -> Json:
    result = {"resultType": "complete", **result}  # rpc.result-type
    if method in _CACHEABLE and result["resultType"] == "complete":
        # Anything here can change at any time, and may need a token (cache.hints).
        result["ttlMs"] = 0
        result["cacheScope"] = "private"
    result["_meta"] = {**result.get("_meta", {}), meta.SERVER_INFO: SERVER_INFO}
    return result
