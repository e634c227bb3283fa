"""The control API's routes for cases and verdicts. They import late, to spare start-up."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.server.run import Run
from mcp_sub_server.web.control import RUN
from mcp_sub_server.web.site import Route, SiteRequest

if TYPE_CHECKING:
    from mcp_sub_server.faults.injector import Injector

MAX_TIMES = 1_000_000


async def _cases(request: SiteRequest) -> list[Json]:
    from mcp_sub_server.workloads.catalogue import CASES, described

    return list(map(described, CASES.values()))


async def _verdict(request: SiteRequest) -> Json:
    from mcp_sub_server.rules.engine import findings
    from mcp_sub_server.workloads.unwatched import verdict_on

    run = await request.run()
    if run.settings.case is None:
        raise refusal("this run has no case, and so no verdict", 409)
    records = await run.store.records()
    verdict = verdict_on(records)
    return {
        "case": run.settings.case,
        "verdict": verdict.grade,
        "reason": verdict.reason,
        "outcome": verdict.outcome,
        "records": verdict.records,
        "findings": [finding.to_json() for finding in findings(records)],
    }


async def _inject(injector_of: Callable[[Run], "Injector"], request: SiteRequest) -> Json:
    from mcp_sub_server.workloads.catalogue import find
    from mcp_sub_server.workloads.injection import Injection

    run, body = await request.run(), request.body
    if run.settings.case is not None:
        raise refusal("this run has a case of its own", 409)
    injection = Injection(find(body["case"]), body.get("on"), int(body.get("times", 1)), run)
    known = (METHODS[revision].get(injection.method) for revision in run.revisions)
    if not any(method and method.result for method in known):
        raise refusal(f"{show(injection.method)} is no request that this run answers")
    injector = injector_of(run)
    await injector.current_plans()  # or an earlier reset would clear this one too
    injector.add(injection)
    return {"ok": True}


async def _unreached(injector_of: Callable[[Run], "Injector"], request: SiteRequest) -> Json:
    from mcp_sub_server.grading.evidence import Evidence
    from mcp_sub_server.workloads.injection import Injection

    run = await request.run()
    if run.settings.case in (None, "control"):
        plans = await injector_of(run).current_plans()
        injections = (plan for plan in plans if isinstance(plan, Injection))
        return {"cases": [case for injection in injections for case in injection.unreached]}
    faults = Evidence(await run.store.records()).faults
    reached = {case for fault in faults for case in fault.fields["case"].split("+")}
    return {"cases": [case for case in str(run.settings.case).split("+") if case not in reached]}


def routes(injector_of: Callable[[Run], "Injector"]) -> tuple[Route, ...]:
    injection = {
        "case": {"type": "string"},
        "on": {"type": "string"},
        "times": {"type": "integer", "minimum": 1, "maximum": MAX_TIMES},
    }
    return (
        Route("GET", "/api/cases", _cases),
        Route("GET", f"{RUN}/verdict", _verdict),
        Route("GET", f"{RUN}/unreached", partial(_unreached, injector_of)),
        Route("POST", f"{RUN}/inject", partial(_inject, injector_of), injection, ["case"]),
    )
