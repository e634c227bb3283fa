"""The Lua script that does all the work in Redis, put together from lua/."""

from importlib.resources import files

from mcp_sub_server.server.store import base

# The version of the format: of the keys, their values and the events.
PREFIX = "mcp-sub-server:v1:"
# Keys outlive the last replica by between one and two of these.
KEEP_SECONDS = 3600
# A replica that is silent for this long counts as dead.
LEASE_SECONDS = 5

_PARTS = ("keys", "sessions", "runs", "store", "main")


def source() -> str:
    constants = {
        "PREFIX": PREFIX,
        "SHARED": base.SHARED,
        "DEFAULT_RUN": base.DEFAULT_RUN,
        "KEEP_MS": KEEP_SECONDS * 1000,
        "LEASE_MS": LEASE_SECONDS * 1000,
        "MAX_TRACE_RECORDS": base.MAX_TRACE_RECORDS,
        "MAX_TRACE_BYTES": base.MAX_TRACE_BYTES,
        "MAX_REPLAY_EVENTS": base.MAX_REPLAY_EVENTS,
        "MAX_REPLAY_BYTES": base.MAX_REPLAY_BYTES,
        "MAX_REMEMBERED_IDS": base.MAX_REMEMBERED_IDS,
        "MAX_TAKEN_CHANGES": base.MAX_TAKEN_CHANGES,
        "MAX_WAITING_CHANGES": base.MAX_WAITING_CHANGES,
    }
    lines = [f"local {name} = {value!r}" for name, value in constants.items()]
    lines.append("local CHANNEL, REPLICA = ARGV[1], ARGV[2]")
    folder = files("mcp_sub_server.server.store.redis") / "lua"
    return "\n".join(lines + [(folder / f"{part}.lua").read_text("utf-8") for part in _PARTS])
