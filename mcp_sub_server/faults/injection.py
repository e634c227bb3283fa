"""Where cases meet the server: the scenario and the wires of a run that has one."""

from mcp_sub_server.faults.catalogue import CASES, CONTROL
from mcp_sub_server.faults.scheduler import FaultScheduler
from mcp_sub_server.faults.tamper import TamperedWire
from mcp_sub_server.faults.trial import Trial
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.scenarios.settings import RunSettings
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire.base import Arrival, Wire


class Injection:
    def __init__(self) -> None:
        # A runner adds the cases that it makes up.
        self.cases = {**CASES, CONTROL.id: CONTROL}
        self._schedulers: dict[Run, FaultScheduler] = {}

    def scenario(self, settings: RunSettings) -> Trial:
        case = self.cases.get(settings.case or "")
        if case is None:
            raise refusal(f"there is no case {show(settings.case)}: see `mcp-sub-server cases`")
        if settings.scenario != "review" or settings.json_response:
            raise refusal("a case brings its own scenario, and chooses between JSON and SSE itself")
        if not any(revision.name in settings.revisions for revision in case.revisions):
            names = ", ".join(revision.name for revision in case.revisions)
            raise refusal(f"the case {case.id} applies only to {names}")
        trial = Trial(case)
        if case.logs:
            trial.offers = {"logging": False}
        return trial

    def scheduler(self, run: Run) -> FaultScheduler:
        assert isinstance(run.scenario, Trial)
        if run not in self._schedulers:
            self._schedulers = {it: its for it, its in self._schedulers.items() if not it.closed}
            self._schedulers[run] = FaultScheduler(run, run.scenario)
        return self._schedulers[run]

    def tamper(self, run: Run, wire: Wire, arrival: Arrival) -> Wire:
        return TamperedWire(self.scheduler(run), wire, arrival)
