"""Log messages for the client: a session chooses its level, a modern request names its own."""

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.scenarios.base import LOG_LEVELS, LogLevel


async def set_level(request: Request) -> Json:
    assert request.sender.session is not None
    await request.run.store.update_session(
        request.sender.session.id, log_level=request.params["level"]
    )
    request.sender.record_event("logging/setLevel", level=request.params["level"])
    return {}


async def is_wanted(request: Request, level: LogLevel) -> bool:
    if "logging" not in request.run.scenario.offers:  # caps.declare
        return False
    if request.sender.session is None:
        least = meta.of(request.message).get(meta.LOG_LEVEL)  # log.opt-in
    else:
        # The level may have changed since the request began. Until it is set, we may choose.
        session = await request.run.store.session(request.sender.session.id)
        least = session and (session.log_level or LOG_LEVELS[0])
    return least in LOG_LEVELS[: LOG_LEVELS.index(level) + 1]  # log.filter
