"""Tools that do something on the way to their result: report, log, wait, or change a list."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp_sub_server.protocol.changes import Change, PromptsListChanged, ToolsListChanged
from mcp_sub_server.server.scenarios.base import LOG_LEVELS, Context, Draft, Prompt, Resource, Tool
from mcp_sub_server.server.scenarios.conformance.content import always

_STEP_SECONDS = 0.05

WATCHED = Resource(
    "test://watched-resource", "watched-resource", description="test_slow_update changes it."
)
EXTRA_TOOL = Tool("test_extra_tool", "A tool that comes and goes.", always("Still here."))
EXTRA_PROMPT = Prompt("test_extra_prompt", "A prompt that comes and goes.", always("Say goodbye."))


async def _report_progress(context: Context, arguments: Any) -> str:
    for done, message in ((0, "starting"), (50, "halfway"), (100, "finishing")):
        await context.progress(done, 100, message)
        await asyncio.sleep(_STEP_SECONDS)
    return "Done."


async def _log_steps(context: Context, arguments: Any) -> str:
    for message in ("starting", "halfway", "finishing"):
        await context.log("info", message)
        await asyncio.sleep(_STEP_SECONDS)
    return "Done."


async def _log_each_level(context: Context, arguments: Any) -> str:
    for level in LOG_LEVELS:
        await context.log(level, f"a message at the level {level}")
    return "Done."


async def _close_connection(context: Context, arguments: Any) -> str:
    await context.interrupt()
    await asyncio.sleep(_STEP_SECONDS)
    return "Done."


async def _update_slowly(context: Context, arguments: dict[str, Any]) -> str:
    def edit(draft: Draft) -> None:
        draft.state["version"] += 1
        draft.updated(WATCHED.uri, draft.state["version"])

    await context.progress(0, 1, "waiting")
    await asyncio.sleep(arguments.get("seconds", 1))
    await context.edit(edit)
    await context.progress(1, 1, "updated")
    return f"{WATCHED.uri}: updated"


def _toggle(key: str, change: Change) -> Callable[[Context, Any], Awaitable[str]]:
    def edit(draft: Draft) -> None:
        draft.state[key] = not draft.state[key]
        draft.changes.append(change)

    async def run(context: Context, arguments: Any) -> str:
        await context.edit(edit)
        return "The list has changed."

    return run


TOOLS = (
    Tool("test_tool_with_progress", "Report 0, 50 and 100 of 100.", _report_progress),
    Tool("test_tool_with_logging", "Log three messages at the level info.", _log_steps),
    Tool("test_logging_tool", "Log one message at each level.", _log_each_level),
    Tool(
        "test_reconnection",
        "Close the connection first, where it can be resumed.",
        _close_connection,
    ),
    Tool(
        "test_slow_update",
        f"Wait, then update {WATCHED.uri}. If it is cancelled, nothing changes.",
        _update_slowly,
        {
            "type": "object",
            "properties": {
                "seconds": {"type": "number", "minimum": 0, "maximum": 300, "default": 1}
            },
        },
    ),
    Tool(
        "test_trigger_tool_change",
        f"Add or remove {EXTRA_TOOL.name}.",
        _toggle("extra_tool", ToolsListChanged()),
    ),
    Tool(
        "test_trigger_prompt_change",
        f"Add or remove {EXTRA_PROMPT.name}.",
        _toggle("extra_prompt", PromptsListChanged()),
    ),
)
