"""The control API's routes for cases and findings. They import late, to spare start-up."""

from functools import partial

from mcp_sub_server.faults.injectors import Injectors
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.web.control import RUN
from mcp_sub_server.web.site import Request, Route

MAX_TIMES = 1_000_000


async def _cases(request: Request) -> list[Json]:
    from mcp_sub_server.faults.catalogue import CASES

    return [case.to_json() for case in CASES.values()]


async def _verdict(request: Request) -> Json:
    from mcp_sub_server.grading.judge import judge
    from mcp_sub_server.rules.findings import findings

    run = await request.run()
    if run.settings.case is None:
        raise refusal("this run has no case, and so no verdict", 409)
    records = await run.store.records()
    verdict = judge(records)
    return {
        "case": run.settings.case,
        "verdict": verdict.grade,
        "reason": verdict.reason,
        "outcome": verdict.outcome,
        "records": verdict.records,
        "findings": [finding.to_json() for finding in findings(records)],
    }


async def _findings(request: Request) -> Json:
    from mcp_sub_server.rules.findings import finding_records

    run = await request.run()
    return {"findings": finding_records(await run.store.records())}


async def _inject(injectors: Injectors, request: Request) -> Json:
    from mcp_sub_server.faults.catalogue import CASES

    run, body = await request.run(), request.body
    if run.settings.case is not None:
        raise refusal("this run has a case of its own", 409)
    if body["case"] not in CASES:
        raise refusal(f"there is no case {show(body['case'])}: see `mcp-sub-server cases`")
    method = body.get("on", "tools/call")
    if not any(method in METHODS[it] and METHODS[it][method].result for it in run.revisions):
        raise refusal(f"{show(method)} is no request that this run answers")
    injectors.of(run).add(CASES[body["case"]], method, int(body.get("times", 1)))
    return {"ok": True}


def routes(injectors: Injectors) -> tuple[Route, ...]:
    injection = {
        "case": {"type": "string"},
        "on": {"type": "string"},
        "times": {"type": "integer", "minimum": 1, "maximum": MAX_TIMES},
    }
    return (
        Route("GET", "/api/cases", _cases),
        Route("GET", f"{RUN}/findings", _findings),
        Route("GET", f"{RUN}/verdict", _verdict),
        Route("POST", f"{RUN}/inject", partial(_inject, injectors), injection, ["case"]),
    )
