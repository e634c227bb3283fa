"""What the workloads that call a tool share: the tool, and the grading of its result."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar

from mcp_sub_server.faults import points
from mcp_sub_server.faults.injector import Injector
from mcp_sub_server.faults.mutation import Definitions
from mcp_sub_server.faults.points import OTHER_FEATURE, Outgoing
from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol.jsonrpc import Json, member, notification
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.scenarios.base import Context, State, Tool
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.workloads.base import Setup
from mcp_sub_server.workloads.common.judge import ReviewJudge
from mcp_sub_server.workloads.common.program import accept_defaults
from mcp_sub_server.workloads.common.review import PARTS, ReviewWorkload, Texts, digest


class CallingWorkload(ReviewWorkload):
    method = "tools/call"
    list_method = "tools/list"
    text_member = "content"
    client_options: ClassVar[Json] = {"on_elicitation": accept_defaults}
    uses_request_state = False  # a case gives out its own

    def __init__(self, case: Case, setup: Setup) -> None:
        super().__init__(case, setup)
        self.offers = {"tools": False} | self.offers
        # It takes any arguments. A case can list it otherwise.
        schema = {"type": "object", "properties": {}}
        self._tool = Tool(setup.tool_name, "Get the review's status.", self._call, schema, True)

    def tools(self, state: State) -> Sequence[Tool]:
        return (self._tool,)

    async def _call(self, context: Context, arguments: dict[str, Any]) -> str:
        contents = await context.read(self.uri)
        assert contents and isinstance(contents.body, str)
        return contents.body

    @classmethod
    def definitions(cls, revision: Revision) -> Definitions:
        response = {"": revision.result_envelope}
        return {
            points.HELLO: cls.handshake_definitions(revision),
            points.LIST: response | {"result": "ListToolsResult", "result tools 0": "Tool"},
            points.ANSWER: response
            | {"result": "CallToolResult", "result content 0": "TextContent"},
        }

    @classmethod
    def decoy_notification(cls, outgoing: Outgoing, texts: Texts) -> Json:
        log = {"level": "info", "data": texts.token("decoy")}
        return notification("notifications/message", log)

    @classmethod
    def placeholders(cls, outgoing: Outgoing, secret: str, uri: str = URI) -> Json:
        result = {"content": [{"type": "text", "text": Texts(uri, secret).decoy_text}]}
        listed = member(outgoing.message, "result", "tools")
        name = str(member(listed[0], "name")) if isinstance(listed, list) and listed else ""
        return super().placeholders(outgoing, secret, uri) | {
            "decoy_result": result,
            "tool_name": {"upper": name.upper(), "title": name.title()},
        }

    async def values(self, outgoing: Outgoing, injector: Injector) -> Json:
        tool = self._tool
        entry = {"name": tool.name, "description": tool.description}
        return await super().values(outgoing, injector) | {
            "entries": [entry | {"inputSchema": tool.input_schema}],
        }

    def proofs_of(self, result: Json) -> Json:
        proofs, spelled, blocks = self.proofs(), repr(result), result["content"]
        parts = {name: self.texts.token(name) for name in PARTS}
        parts = {name: token for name, token in parts.items() if token in spelled}
        if proofs["tokens"]["faulted"] not in spelled:
            del proofs["tokens"]["faulted"]
        printed = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        is_one_text = len(blocks) == 1 and blocks[0]["type"] == "text"
        digests = {"faulted": digest(printed)}
        if "structuredContent" in result:
            digests["structured"] = digest(json.dumps(result["structuredContent"]))
        return {
            "tokens": proofs["tokens"] | parts,
            "digests": proofs["digests"] | digests,
            "several_parts": not is_one_text or bool(parts) or "structuredContent" in result,
        }


class CallingJudge(ReviewJudge):
    points = {  # noqa: RUF012
        **ReviewJudge.points,
        OTHER_FEATURE: "the response to its request for prompts or resources",
    }

    @property
    def has_several_parts(self) -> bool:
        """The result is more than one text block, so a host may choose what it shows."""
        return bool(self.trial.get("several_parts"))

    def missing_setup(self) -> str:
        # A part of the case may be in the list, such as a schema that the result then breaks.
        needs_list = any(
            points.LIST in trigger.points
            for part in self.case.each_part
            for trigger in part.triggers
            if part.group == "tools"
        )
        return "list the tools" if needs_list and not self.events("tools/list") else ""
