"""What every workload has: the three texts, and the points that any MCP conversation passes."""

from typing import ClassVar

from mcp_sub_server.faults.case import HTTP_SSE, Case, On
from mcp_sub_server.faults.context import FaultContext
from mcp_sub_server.faults.history import History
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.faults.tamper import TamperedWire
from mcp_sub_server.faults.texts import Texts, version_in
from mcp_sub_server.grading.terms import FAULTED, FINAL, FIRST, Habits
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, INITIALIZED
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Contents, Draft, Scenario, State
from mcp_sub_server.wire.steps import Head, Message, Raw, Step

NOWHERE = InjectionPoint(0)
_ANSWERS = {
    FIRST: InjectionPoint.FIRST_ANSWER,
    FAULTED: InjectionPoint.ANSWER,
    FINAL: InjectionPoint.FINAL_ANSWER,
}
_RESULTS = {
    "initialize": InjectionPoint.HELLO,
    "server/discover": InjectionPoint.HELLO,
    "ping": InjectionPoint.PONG,
}


class Workload(Scenario):
    name: ClassVar[str]
    # The requests whose answers are the list, and the texts.
    list_method: ClassVar[str]
    text_method: ClassVar[str]

    def __init__(self, case: Case) -> None:
        self.case = case
        self.offers = dict(case.offers)
        # How long the first version stays in any event. Only the control run has any.
        self.quiet_seconds = 0.0

    def fit(self, habits: Habits, deadline: float) -> None:
        """Adjust the timing to a client that `fuzz` is about to start."""

    # What is served

    def initial(self) -> State:
        # `nonce` is the secret of the tokens, and `fired` says when each trigger first did.
        return {"version": FIRST, "nonce": "", "fired": {}}

    def texts(self, state: State) -> Texts:
        return Texts(self.case.uri, state["nonce"], self.case.text)

    async def read(self, state: State, uri: str) -> Contents | None:
        texts = self.texts(state)
        if uri in (texts.uri, texts.part_uri):
            return Contents(texts.text(state["version"]), version=state["version"])
        return None

    def on_due(self, draft: Draft) -> None:
        if draft.state["version"] < FINAL:
            draft.state["version"] += 1
            draft.updated(self.case.uri, draft.state["version"])

    # When the next version is published

    async def before_sending(self, run: Run, version: int, trigger: On | None) -> None:
        """Steps are about to go out that answer with this version of the text, or with none."""

    async def after_sending(
        self, run: Run, version: int, points: InjectionPoint, wire: TamperedWire, history: History
    ) -> None:
        pass

    async def after_printing(self, run: Run, version: int) -> None:
        """The client has printed this version's text."""

    # Finding the injection points of the steps that are about to be sent

    def points_of(self, ctx: FaultContext, wire: TamperedWire) -> InjectionPoint:
        head = next((step for step in ctx.steps if isinstance(step, Head)), None)
        step = next((step for step in ctx.steps if isinstance(step, Message)), None)
        found = self._point_of_message(step, ctx) if step else NOWHERE
        opens_listen = head and step and step.frame.about.get("method") == ACKNOWLEDGED
        if (wire.arrival.verb == "GET" or opens_listen) and (head is None or head.status == 200):
            if head:
                found |= InjectionPoint.OPEN
            if not wire.body_has_begun and any(isinstance(it, Message | Raw) for it in ctx.steps):
                found |= InjectionPoint.FIRST_BYTES
        elif head and head.status == 202 and ctx.request.get("method") == INITIALIZED:
            found |= InjectionPoint.INITIALIZED
        elif head and head.status == 202 and ctx.transport == HTTP_SSE:
            if ctx.request.get("method") == self.text_method:
                found |= InjectionPoint.ACCEPTED
        elif head and head.status == 200 and wire.arrival.verb == "DELETE":
            found |= InjectionPoint.DELETE
        return found

    def _point_of_message(self, step: Message, ctx: FaultContext) -> InjectionPoint:
        message, answers = step.frame.message, step.frame.about.get("answers")
        if answers == "server/discover" and "error" in message:
            return InjectionPoint.PROBE
        # A client that accepts JSON alone can be sent nothing beside the one response.
        if step.framing == "json" or step.frame.about.get("replay"):
            return NOWHERE
        if answers == self.text_method:
            return _ANSWERS.get(self.version_answered([step]), NOWHERE)
        # Even an error, since a case may have given out a cursor that the server itself refuses.
        if answers == self.list_method:
            return InjectionPoint.LIST
        if answers in _RESULTS and "result" in message:
            return _RESULTS[answers]
        return self.point_of_other_message(step, ctx)

    def point_of_other_message(self, step: Message, ctx: FaultContext) -> InjectionPoint:
        return NOWHERE

    def version_answered(self, steps: list[Step]) -> int:
        """The version of the text that these steps answer the workload's request with, or 0."""
        member = "contents" if self.text_method == "resources/read" else "content"
        for value in (step.frame.message for step in steps if isinstance(step, Message)):
            for message in value if isinstance(value, list) else [value]:
                for item in message.get("result", {}).get(member, ()):
                    return version_in(item.get("text", ""))
        return 0
