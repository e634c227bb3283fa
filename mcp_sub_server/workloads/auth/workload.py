"""A protected server, on two origins of its own, with one tool that takes a few calls to finish.

The MCP server is on the first origin. Each origin has an authorization server, and whichever one
the MCP server does not trust shows what a client gives away. A case changes the run's OAuth
settings, rewrites a step of the sign-in, or ends tokens as a response goes out.
"""

import json
import secrets
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

from mcp_sub_server.client import OAuth, without_browser
from mcp_sub_server.drivers.driver import Task
from mcp_sub_server.drivers.process import Line
from mcp_sub_server.faults import points
from mcp_sub_server.faults.injector import Firing, Injector
from mcp_sub_server.faults.kinds import WithParts
from mcp_sub_server.faults.points import Outgoing, points_of
from mcp_sub_server.faults.triggers import once
from mcp_sub_server.grading.case import LEGAL, Case
from mcp_sub_server.grading.evidence import Evidence, json_object
from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Contents, Context, Draft, Resource, State, Tool
from mcp_sub_server.server.scenarios.review import TOOL, URI, status_text
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.auth import caller, cases
from mcp_sub_server.workloads.auth.judge import SignInJudge
from mcp_sub_server.workloads.auth.terms import END_STREAMS, RESOURCE_READ, Terms
from mcp_sub_server.workloads.base import Setup, Workload
from mcp_sub_server.workloads.common.model import CallUntilReviewed
from mcp_sub_server.workloads.common.review import MAX_CALLS

_ORIGINS = {"origins": 2}
_MESSAGE_LENGTH = 300


class Auth(Workload):
    task = Task("auth", caller.__name__, CallUntilReviewed, caller.with_adapter, signs_in=True)
    judge = SignInJudge
    cases = cases.CASES
    control = Case(
        "control",
        LEGAL,
        "The plainest possible sign-in.",
        "c.auth-challenge",
        once(points.ANSWER),
        revisions=revisions.ALL,
        transports=(STREAMABLE,),
    )
    method = "tools/call"
    list_method = "tools/list"
    client_options: ClassVar[Json] = {"oauth": OAuth(authorize=without_browser)}
    play = staticmethod(caller.with_own_client)
    oauth: Json = _ORIGINS
    uses_request_state = False

    def __init__(self, case: Case, setup: Setup) -> None:
        super().__init__(case, setup)
        self.terms = Terms(**case.serves)
        self.oauth = _ORIGINS | self.terms.oauth
        self.offers = {"tools": False}
        # One is in the last text, and the other in what a client must not show.
        self._proof, self._decoy = secrets.token_hex(8), secrets.token_hex(8)
        # A followed resource changes only when it has been read and a stream can tell of it.
        self._was_read = self._has_stream = False

    # What is served

    def initial(self) -> State:
        return super().initial() | {"version": 1}

    def tools(self, state: State) -> Sequence[Tool]:
        schema = {"type": "object", "properties": {}}
        status = Tool(TOOL.name, "Get the review's status.", self._status, schema, True)
        details = Tool(caller.DETAILS, "Get the review's details.", self._details, schema, True)
        return (status, details) if "calls" in self.terms.then else (status,)

    def resources(self, state: State) -> Sequence[Resource]:
        return (Resource(URI, "status"),) if "follow" in self.terms.then else ()

    async def read(self, state: State, uri: str) -> Contents | None:
        version = state["version"]
        if version >= self.terms.versions:
            text = status_text("reviewed", version, self._proof)
        else:
            text = status_text("running", version, "Call again.")
        if version == 1 and self.terms.then:
            text += f"\n{caller.THEN}{json.dumps(self.terms.then)}"
        return Contents(text, version=version) if uri == URI else None

    async def _status(self, context: Context, arguments: dict[str, Any]) -> str:
        def move_on(draft: Draft) -> None:
            draft.state["version"] += 1

        contents = await context.read(URI)
        assert contents and isinstance(contents.body, str)
        await context.edit(move_on)
        return contents.body

    async def _details(self, context: Context, arguments: dict[str, Any]) -> str:
        return "No remarks so far."

    def has_served_all(self, evidence: Evidence) -> bool:
        return bool(SignInJudge(evidence.records).last_text_served)

    # As the injector's plan

    async def begin(self, run: Run) -> None:
        if await run.store.claim("trial"):
            self.record_trial(run)

    async def locate(self, outgoing: Outgoing, injector: Injector) -> set[str]:
        await self.begin(injector.run)
        if outgoing.step and outgoing.step.frame.about.get("answers") == "resources/read":
            return {RESOURCE_READ}
        return points_of(outgoing, self.method, self.list_method)

    async def values(self, outgoing: Outgoing, injector: Injector) -> Json:
        return {"decoy": self._decoy, "is_last": self._proof in repr(outgoing.message)}

    async def before_sending(
        self, outgoing: Outgoing, firings: Sequence[Firing], injector: Injector
    ) -> None:
        faults = (fault for firing in firings for fault in firing.trigger.faults)
        if any(isinstance(fault, WithParts) and END_STREAMS in fault.parts for fault in faults):
            self._has_stream = False

    async def after_sending(
        self, outgoing: Outgoing, firings: Sequence[Firing], injector: Injector
    ) -> None:
        def publish(draft: Draft) -> None:
            if draft.state["version"] < self.terms.versions:
                draft.state["version"] += 1
                draft.updated(URI, draft.state["version"])

        opening = points.SUBSCRIBED if outgoing.revision.modern else points.OPEN
        self._has_stream |= opening in outgoing.points
        self._was_read |= RESOURCE_READ in outgoing.points
        if self._has_stream and self._was_read:
            self._was_read = False
            await injector.run.state.edit(SHARED, publish)

    # What the client prints

    def evidence_in(self, line: Line) -> Json:
        value = json_object(line.data)
        for name in ("text", "error", "warning", "tools", "at_once"):
            if value.get(name) is not None:
                said = str(value[name])
                message = said[:_MESSAGE_LENGTH].encode(errors="replace").decode()
                shown = {"proof": self._proof, "decoy": self._decoy}
                tokens = [which for which, token in shown.items() if token in said]
                return {"member": name, "message": message, "tokens": tokens}
        return {}

    @staticmethod
    def progress_in(line: Record) -> tuple[Hashable, int] | None:
        member = line.fields.get("member")
        return (member, 2 * MAX_CALLS) if member in ("text", "error", "tools") else None


WORKLOAD = Auth
