"""A small example of every protocol feature, under the names that the official suite calls."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

import orjson

from mcp_sub_server.server.scenarios.base import (
    Contents,
    Prompt,
    Resource,
    Scenario,
    State,
    Template,
    Tool,
)
from mcp_sub_server.server.scenarios.conformance import content, inputs, notifications, schemas

_TOOLS = (*content.TOOLS, *notifications.TOOLS, *inputs.TOOLS, *schemas.TOOLS)
_PROMPTS = (*content.PROMPTS, *inputs.PROMPTS)
_TEMPLATE = Template(
    "test://template/{id}/data",
    "template",
    "application/json",
    "A JSON object that holds the id.",
    choices={"id": [str(number) for number in range(1, 251)]},
)
_FROM_TEMPLATE = re.compile(r"test://template/([\w.~%-]+)/data", re.ASCII)


class Conformance(Scenario):
    offers = {"tools": True, "prompts": True, "logging": False, "completions": False}  # noqa: RUF012

    def initial(self) -> State:
        return {"version": 1, "extra_tool": False, "extra_prompt": False}

    def resources(self, state: State) -> Sequence[Resource]:
        return (*content.STATIC, notifications.WATCHED)

    def templates(self) -> Sequence[Template]:
        return (_TEMPLATE,)

    async def read(self, state: State, uri: str) -> Contents | None:
        if uri == notifications.WATCHED.uri:
            return Contents(f"version {state['version']}", version=state["version"])
        if (match := _FROM_TEMPLATE.fullmatch(uri)) and content.is_uri(uri):
            return Contents(orjson.dumps({"id": unquote(match[1])}).decode(), "application/json")
        return next((it for resource, it in content.STATIC.items() if resource.uri == uri), None)

    def tools(self, state: State) -> Sequence[Tool]:
        return (*_TOOLS, notifications.EXTRA_TOOL) if state["extra_tool"] else _TOOLS

    def prompts(self, state: State) -> Sequence[Prompt]:
        return (*_PROMPTS, notifications.EXTRA_PROMPT) if state["extra_prompt"] else _PROMPTS
