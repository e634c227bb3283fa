"""Runs a case's steps against an adapter. The steps say what is sent.

Only a generated trial has faults. Its steps are three calls at once, whose responses they rewrite.
"""

from collections.abc import Sequence

from mcp_sub_server.drivers.driver import Task
from mcp_sub_server.drivers.script import Adapter
from mcp_sub_server.faults.injector import Injector
from mcp_sub_server.faults.kinds import Append, Reorder
from mcp_sub_server.faults.mutation import Definitions
from mcp_sub_server.faults.points import Outgoing
from mcp_sub_server.faults.triggers import Trigger
from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.verdict import GAVE_UP
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.transports import HTTP_SSE, STREAMABLE
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Contents, Resource, State
from mcp_sub_server.server.transports.exchange import Exchange
from mcp_sub_server.wire.connection import AcceptedConnection
from mcp_sub_server.wire.steps import Arrival, Step
from mcp_sub_server.workloads.base import Workload, plainest
from mcp_sub_server.workloads.session.cases import CASES, CONTROL
from mcp_sub_server.workloads.session.judge import CALLS, POINT, SessionJudge, steps_of
from mcp_sub_server.workloads.session.server import NOTE, TOOL, ScriptedServer, usual_result
from mcp_sub_server.workloads.session.steps import (
    Answer,
    AnswerLate,
    Arrives,
    Call,
    Idle,
    Parties,
    Returns,
    ScriptStep,
    decide,
)
from mcp_sub_server.workloads.session.transcript import END, STEP, Transcript

# Over HTTP each response has its own connection, so only time keeps them in order.
_SECONDS_BETWEEN_ANSWERS = 0.01


async def script(adapter: Adapter) -> int:
    workload, recorder = adapter.run.scenario, adapter.run.recorder
    assert isinstance(workload, SessionWorkload)
    begins = {"case": adapter.case.id, "moment": POINT, "transport": adapter.transport}
    recorder.record("fault", 0, begins)
    parties, seen = Parties(adapter, workload.server, await adapter.connect()), Transcript()
    found: object = True
    for number, step in enumerate(steps_of(adapter.case), 1):
        recorder.event(f"{STEP}{number}", do=type(step).__name__)
        found = False
        while found is False:
            await adapter.record_where(lambda _: True, seen.read_until)
            for record in await adapter.run.store.records(seen.read_until):
                seen.take(record)
            found = decide(step, seen)
        if found is not True:
            break
        await step.act(parties)
    recorder.event(END)
    # So that nothing is still going on when the adapter's process turns to another case.
    for label in list(workload.server.held):
        workload.server.respond(label, {"error": {"code": 1, "message": "the case is over"}})
    return 0 if found is True else GAVE_UP


class SessionWorkload(Workload):
    task = Task("session", script=script, needs_adapter=True)
    judge = SessionJudge
    cases = CASES
    control = CONTROL
    method, list_method = "tools/call", "tools/list"
    in_flight = CALLS
    offers = {"tools": True, "prompts": True, "logging": False, "completions": False}  # noqa: RUF012

    @classmethod
    def applies(cls, case: Case, revision: Revision, transport: str) -> bool:
        exists = not (revision.modern and transport == HTTP_SSE)
        listed = revision in case.revisions and transport in case.transports
        steps = {step["do"] for step in case.serves.get("steps", ())}
        # To cancel is to close the stream there, so no response can follow.
        if revision.modern and transport == STREAMABLE and AnswerLate.__name__ in steps:
            return False
        return exists and listed and "steps" in case.serves

    @classmethod
    def definitions(cls, revision: Revision) -> Definitions:
        objects = {"result": "CallToolResult", "result content 0": "TextContent"}
        return dict.fromkeys(CALLS, objects)

    @classmethod
    def serves_for(cls, triggers: Sequence[Trigger]) -> Json:
        answers: list[ScriptStep] = [Answer(" ".join(CALLS))]
        results = {call: usual_result(call) for call in CALLS}
        for trigger in triggers:
            for fault in trigger.faults:
                if isinstance(fault, Append):
                    results[trigger.points[0]]["content"][0]["text"] += fault.text
                elif isinstance(fault, Reorder):
                    answers = []
                    for number in fault.order:
                        answers += [Answer(CALLS[number - 1]), Idle(_SECONDS_BETWEEN_ANSWERS)]
        steps = [
            Call(" ".join(CALLS), progress=True),
            Arrives(" ".join(CALLS)),
            *answers,
            *(Returns(call, result) for call, result in results.items()),
        ]
        goal = "Each of three calls in flight returns its own result, unchanged"
        return {"goal": goal, "steps": [step.to_json() for step in steps]}

    async def begin(self, run: Run) -> None:
        self.server = ScriptedServer(run, has_tasks=self.case.group == "task")
        self.record_trial(run)

    def answer_without_client(self) -> dict[str, Json]:
        answers = (step for step in steps_of(self.case) if isinstance(step, Answer))
        calls = {}
        for label in (label for step in answers for label in step.labels.split()):
            calls[label] = {"name": TOOL, "arguments": {"call": label}}
            self.server.serve({"params": calls[label]}, {"result": usual_result(label)})
        return calls

    def resources(self, state: State) -> Sequence[Resource]:
        return [Resource(NOTE, "note")]

    async def read(self, state: State, uri: str) -> Contents | None:
        """Only so that the note can be subscribed to. The steps answer each read."""
        return Contents("") if uri == NOTE else None

    def wants(self, arrival: Arrival) -> bool:
        """This is also where each of the client's connections shows."""
        if isinstance(arrival, Exchange) and isinstance(
            arrival.request.protocol, AcceptedConnection
        ):
            self.server.connections.add(arrival.request.protocol)
        return bool(self.case.triggers)

    def prepare(self, steps: list[Step]) -> list[Step]:
        return plainest(steps)

    async def locate(self, outgoing: Outgoing, injector: Injector) -> set[str]:
        # A client that accepts JSON alone can be sent nothing beside the one response.
        if "result" not in outgoing.message or (outgoing.step and outgoing.step.framing == "json"):
            return set()
        label = member(outgoing.request, "params", "arguments", "call")
        return {call for call in CALLS if call == label}

    async def values(self, outgoing: Outgoing, injector: Injector) -> Json:
        return {"text_path": "result content 0 text"}


WORKLOAD = SessionWorkload
