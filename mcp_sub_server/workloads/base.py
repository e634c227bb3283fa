"""The interface of a workload: all that the runner, the server and the viewer know of one.

An instance serves one run of one case. It is that run's scenario, and its injector's plan.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from mcp_sub_server.client import Client
from mcp_sub_server.drivers.driver import Task
from mcp_sub_server.drivers.process import Line
from mcp_sub_server.faults.injector import Firing, Injector, Plan
from mcp_sub_server.faults.mutation import Definitions
from mcp_sub_server.faults.points import Outgoing
from mcp_sub_server.faults.rewrite import Rewrite
from mcp_sub_server.faults.triggers import Trigger
from mcp_sub_server.grading import stored
from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.evidence import Evidence, Habits
from mcp_sub_server.grading.judge import Judge
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.transports import HTTP_SSE
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Draft, Scenario, State
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.trace.records import Record
from mcp_sub_server.wire.steps import Message, Raw, Step
from mcp_sub_server.workloads.common.program import Show


@dataclass(frozen=True)
class Setup:
    """What is known of the client. The defaults suit one that we did not start."""

    tool_name: str = TOOL.name
    habits: Habits = field(default_factory=Habits)
    deadline: float = 0
    # In a control run: for so many seconds nothing changes, to see what the client does unasked.
    quiet_seconds: float = 0


def plainest(steps: list[Step]) -> list[Step]:
    """Without event ids, priming, retry and keep-alives, so that a case tests one thing."""
    return [
        replace(step, event_id=None) if isinstance(step, Message) else step
        for step in steps
        if not isinstance(step, Raw) or step.purpose == "endpoint"
    ]


class Workload(Scenario, Plan):
    # Its name, and what a driver needs to make a client do it.
    task: ClassVar[Task]
    judge: ClassVar[type[Judge]]
    cases: ClassVar[Sequence[Case]]
    # The case with no fault, which is run first, and its `Setup.quiet_seconds`.
    control: ClassVar[Case]
    control_quiet_seconds: ClassVar[float] = 0
    # The request under test, and the list under test. See `faults/points.py`.
    method: ClassVar[str]
    list_method: ClassVar[str]
    # The points of the responses to calls that a legal trial has in flight together.
    in_flight: ClassVar[tuple[str, ...]] = ()
    # Whether the user chooses the name of the tool.
    takes_tool_name: ClassVar[bool] = False
    # For the `Client` that `play` is given.
    client_options: ClassVar[Json] = {}

    def __init__(self, case: Case, setup: Setup) -> None:
        super().__init__()
        self.case = case
        self.setup = setup

    # What a subclass supplies, besides `Plan.locate` and what it serves

    @classmethod
    def placeholders(cls, outgoing: Outgoing, secret: str, uri: str) -> Json:
        """Those that its cases use, for a case that is injected into any other run."""
        raise NotImplementedError

    @classmethod
    def definitions(cls, revision: Revision) -> Definitions:
        """The messages that can be mutated, or spelled otherwise."""
        return {}

    @classmethod
    def serves_for(cls, triggers: Sequence[Trigger]) -> Json:
        """`Case.serves` for a legal trial, which may send log messages."""
        return {"offers": {"logging": False}}

    async def begin(self, run: Run) -> None:
        """Record the `trial` event, unless that has been done."""
        raise NotImplementedError

    def evidence_in(self, line: Line) -> Json:
        """The members of the `output` record for a line that the client printed."""
        return {}

    async def after_printing(self, run: Run, evidence: Json) -> None:
        pass

    @staticmethod
    def progress_in(line: Record) -> tuple[Hashable, int] | None:
        """If an `output` record is progress: of which sort, and how often that sort counts."""
        return None

    def has_served_all(self, evidence: Evidence) -> bool:
        """Whether the wire shows that nothing is left for the client to ask for."""
        return False

    def answer_without_client(self) -> dict[str, Json]:
        """For an export: has each call of `in_flight` answered as soon as it comes.

        Returns their params by point, in the order in which the case answers them. A call's one
        argument is its point.
        """
        raise NotImplementedError

    async def play(self, client: Client, show: Show) -> int:
        """Do the workload with our own client. Returns the exit code."""
        raise NotImplementedError

    # Where a case applies

    @classmethod
    def applies(cls, case: Case, revision: Revision, transport: str) -> bool:
        def fires(part: Case) -> bool:
            listed = revision in part.revisions and transport in part.transports
            triggers = part.at(revision, transport, cls.task.name).triggers if listed else ()
            points = (point for each in triggers if not each.setup for point in each.points)
            return any(point in cls.judge.points for point in points)

        exists = not (revision.modern and transport == HTTP_SSE)
        return exists and all(map(fires, case.each_part))

    @classmethod
    def places(cls, case: Case) -> Iterator[tuple[Revision, str]]:
        pairs = ((revision, each) for revision in case.revisions for each in case.transports)
        return (pair for pair in pairs if cls.applies(case, *pair))

    # As the injector's plan. What has fired is kept in the store, so a trigger that fires once
    # does not fire again on another replica.

    def initial(self) -> State:
        return {"fired": {}}

    def _case_at(self, outgoing: Outgoing) -> Case:
        return self.case.at(outgoing.revision, outgoing.arrival.transport, self.task.name)

    def triggers(self, outgoing: Outgoing) -> Mapping[str, Sequence[Trigger]]:
        if not self.applies(self.case, outgoing.revision, outgoing.arrival.transport):
            return {}
        return {part.id: part.triggers for part in self._case_at(outgoing).each_part}

    async def claim(self, name: str, injector: Injector) -> bool:
        return await injector.run.store.claim(name)

    async def first_time(self, name: str, injector: Injector) -> float:
        def note(draft: Draft) -> None:
            draft.state["fired"].setdefault(name, draft.now)

        await injector.run.state.edit(SHARED, note)
        return float((await injector.run.state.state(SHARED))["fired"][name])

    def fired(self, rewrite: Rewrite, firings: Sequence[Firing]) -> Json:
        case, notes = self._case_at(rewrite.outgoing), dict(rewrite.notes)
        if "class" in notes:  # a mutation learns its class as it fires
            expected = replace(
                case.expected, sole_answer=notes.pop("sole_answer"), misleads=notes.pop("misleads")
            )
            case = replace(case, kind=notes.pop("class"), expected=expected)
        transport = rewrite.outgoing.arrival.transport
        return {"transport": transport, **stored.fault_members(self.case, case), **notes}

    def record_trial(self, run: Run, **members: object) -> None:
        case = stored.trial_members(self.case)
        accepts = self.judge.accepts(self.case)
        run.recorder.event("trial", **case, accepts=accepts, workload=self.task.name, **members)
