"""Connects cases to the server: it gives a run with a case its workload, and wraps its wires."""

from mcp_sub_server.faults.case import CALL, SUBSCRIBE
from mcp_sub_server.faults.catalogue import CASES, CONTROL
from mcp_sub_server.faults.per_run import PerRun
from mcp_sub_server.faults.scheduler import FaultScheduler
from mcp_sub_server.faults.tamper import TamperedWire
from mcp_sub_server.faults.workloads.base import Workload
from mcp_sub_server.faults.workloads.subscribe import Subscribe
from mcp_sub_server.faults.workloads.tools import Call, Tools
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.wire.base import Arrival, Wire


class Injection:
    def __init__(self) -> None:
        # `fuzz` adds the cases that it generates.
        self.cases = {**CASES, CONTROL.id: CONTROL}
        self._schedulers = PerRun(_new_scheduler)

    def scenario(self, settings: RunSettings) -> Workload:
        case, workload = self.cases.get(settings.case or ""), settings.workload
        if case is None:
            raise refusal(f"there is no case {show(settings.case)}: see `mcp-sub-server cases`")
        if settings.scenario != "review" or settings.json_response:
            raise refusal("a case brings its own scenario, and chooses between JSON and SSE itself")
        if not any(revision.name in settings.revisions for revision in case.revisions):
            names = ", ".join(revision.name for revision in case.revisions)
            raise refusal(f"the case {case.id} applies only to {names}")
        if not case.in_workload(workload):
            names = " or ".join(filter(case.in_workload, case.workloads))
            raise refusal(f"the case {case.id} needs the workload {names}, not {workload}")
        if workload == SUBSCRIBE:
            return Subscribe(case)
        return (Call if workload == CALL else Tools)(case, settings.tool_name)

    def scheduler(self, run: Run) -> FaultScheduler:
        return self._schedulers[run]

    def tamper(self, run: Run, wire: Wire, arrival: Arrival) -> Wire:
        return TamperedWire(self.scheduler(run), wire, arrival)


def _new_scheduler(run: Run) -> FaultScheduler:
    assert isinstance(run.scenario, Workload)
    return FaultScheduler(run, run.scenario)
