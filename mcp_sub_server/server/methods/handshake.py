"""How a client meets the server: initialize in the legacy era, discover in the modern one."""

import secrets
from dataclasses import replace
from typing import Any

import orjson

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.methods import identity
from mcp_sub_server.server.run import Run
from mcp_sub_server.store.base import SHARED, Session

_MAX_CAPABILITY_BYTES = 1024


def negotiate(run: Run, message: Any) -> Revision:
    """The revision that an initialize asks for if we have it, else our newest (init.version)."""
    params = message.get("params")
    wanted = params.get("protocolVersion") if isinstance(params, dict) else None
    return next((it for it in run.legacy if it.name == wanted), run.legacy[-1])


async def open_session(run: Run) -> Session:
    """A session with no revision yet. On HTTP+SSE it exists before initialize does."""
    session_id = secrets.token_hex(16)  # session.id
    session = Session(session_id, "", session_id if run.state.starts_over else SHARED)
    await run.store.add_session(session)
    if session.scope != SHARED:
        await run.state.add_scope(session.scope)
    return session


async def initialize(call: Call) -> Json:
    if call.session and call.session.revision:
        raise refusal("this session is initialized already")
    session = call.session or await open_session(call.run)
    agreed: Json = {
        "revision": call.revision.name,
        "client_info": identity.brief(call.params["clientInfo"]),
        "capabilities": _worth_keeping(call.params["capabilities"]),
    }
    await call.run.store.update_session(session.id, **agreed)
    await call.run.store.use_id(session.id, call.message["id"])
    call.session = replace(session, **agreed)
    call.client = call.session.client_info["name"]
    call.event("initialize")
    identity.introduce(call, call.params["clientInfo"])
    return {
        "protocolVersion": call.revision.name,
        "capabilities": identity.capabilities(call),
        "serverInfo": identity.SERVER_INFO,
    }


def _worth_keeping(capabilities: Json) -> Json:
    """The capabilities that we can use, in a size that every session can afford."""
    return {
        name: value if len(orjson.dumps(value)) <= _MAX_CAPABILITY_BYTES else {}
        for name, value in capabilities.items()
        if name in ("sampling", "elicitation", "roots")
    }


async def discover(call: Call) -> Json:
    call.event("server/discover")
    identity.introduce(call, meta.of(call.message).get(meta.CLIENT_INFO, {}))
    return {
        # Only these can be named in `_meta`. The legacy ones are reached through initialize.
        "supportedVersions": [revision.name for revision in call.run.modern],
        "capabilities": identity.capabilities(call),
    }


async def ping(call: Call) -> Json:
    call.event("ping")
    return {}
