"""The control API's routes for cases and findings. They import late, to spare start-up."""

from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.web.control import RUN
from mcp_sub_server.web.site import Request, Route


async def _cases(request: Request) -> list[Json]:
    from mcp_sub_server.faults.catalogue import CASES

    return [case.to_json() for case in CASES.values()]


async def _verdict(request: Request) -> Json:
    from mcp_sub_server.analysis.findings import findings
    from mcp_sub_server.analysis.verdicts.judge import judge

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
    from mcp_sub_server.analysis.findings import finding_records

    run = await request.run()
    return {"findings": finding_records(await run.store.records())}


ROUTES = (
    Route("GET", "/api/cases", _cases),
    Route("GET", f"{RUN}/verdict", _verdict),
    Route("GET", f"{RUN}/findings", _findings),
)
