"""Log messages for the client: a session chooses its level, a modern request names its own."""

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.scenarios.base import LOG_LEVELS, LogLevel
from mcp_sub_server.server.call import Call


async def set_level(call: Call) -> Json:
    assert call.session is not None
    await call.run.store.update_session(call.session.id, log_level=call.params["level"])
    call.event("logging/setLevel", level=call.params["level"])
    return {}


async def is_wanted(call: Call, level: LogLevel) -> bool:
    if "logging" not in call.run.scenario.offers:  # caps.declare
        return False
    if call.session is None:
        least = meta.of(call.message).get(meta.LOG_LEVEL)  # log.opt-in
    else:
        # The level may have changed since the request began. Until it is set, we may choose.
        session = await call.run.store.session(call.session.id)
        least = session and (session.log_level or LOG_LEVELS[0])
    return least in LOG_LEVELS[: LOG_LEVELS.index(level) + 1]  # log.filter
