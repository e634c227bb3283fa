"""The control API: JSON routes by which a test, in any language, drives a run.

Each handler stands under its route, with the schemas of the members that its body may have.
"""

import asyncio
from functools import partial
from typing import Any

from aiohttp import web

from mcp_sub_server import workloads
from mcp_sub_server.protocol.changes import FILTER_KIND_OF, LIST_CHANGES, ResourceUpdated
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.server.oauth import endpoints as oauth
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Failure
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import DEFAULT_RUN, SHARED
from mcp_sub_server.server.subscriptions import can_deliver
from mcp_sub_server.trace import records
from mcp_sub_server.web.site import Routes, SiteRequest, json_response

MAX_WAIT_SECONDS = 300
MAX_TIMES = 1_000_000
_POLL_SECONDS = 0.01

_TEXT = {"type": "string"}
_NAME = {"type": "string", "maxLength": 1000}
_URI = {"type": "string", "format": "uri", "maxLength": 2048}
_BLOB = {"type": "string", "format": "byte"}
_COUNT = {"type": "integer", "minimum": 1}
_TIMES = {"type": "integer", "minimum": 1, "maximum": MAX_TIMES}
_SECONDS = {"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS}

RUN = r"/api/runs/(?P<run>[\w-]{1,64})"
ROUTES = Routes()


def _in_full(request: SiteRequest, run: Run) -> Json:
    task = getattr(run.scenario, "task", None)
    workload = task.name if task else run.settings.workload or workloads.DEFAULT
    settings = run.settings.to_json() | {"workload": workload}
    return {"id": run.id, "url": run.url_at(request.origin), "settings": settings}


@ROUTES.add("POST", "/api/runs", scenario={}, revisions={}, case={}, settings={"type": "object"})
async def _create(request: SiteRequest) -> web.Response:
    values = {**request.body.pop("settings", {}), **request.body}
    settings = RunSettings().merged(values)
    if settings.case is not None:
        _check_case_has_http(settings.case)
    run = await request.host.runs.create(settings)
    return json_response({"id": run.id, "url": run.url_at(request.origin)}, 201)


def _check_case_has_http(case_id: str) -> None:
    from mcp_sub_server.workloads.catalogue import find  # late, to spare start-up

    if case_id != "control" and find(case_id).transports == (STDIO,):
        raise refusal(f"the case {case_id} is for stdio alone: use serve --stdio --case")


@ROUTES.add("GET", "/api/runs")
async def _list(request: SiteRequest) -> Json:
    await request.host.runs.default()
    runs = [await request.host.runs.peek(run_id) for run_id in await request.host.runs.ids()]
    return {"runs": [_in_full(request, run) for run in runs if run]}


@ROUTES.add("GET", RUN)
async def _show(request: SiteRequest) -> Json:
    return _in_full(request, request.run)


@ROUTES.add("DELETE", RUN)
async def _delete(request: SiteRequest) -> None:
    if request.run.id == DEFAULT_RUN:
        raise refusal("the default run cannot be deleted, only reset", 409)
    await request.host.runs.delete(request.run)


@ROUTES.add(
    "PUT",
    f"{RUN}/resources",
    ["uri"],
    uri=_URI,
    text=_TEXT,
    blob=_BLOB,
    name=_NAME,
    mime_type=_NAME,
)
async def _set_resource(request: SiteRequest) -> None:
    resource = dict(request.body)
    uri = resource.pop("uri")
    if ("text" in resource) == ("blob" in resource):
        raise refusal("a resource needs either text or blob")
    await _override(request.run, uri, resource)


@ROUTES.add("DELETE", f"{RUN}/resources", uri=_URI)
async def _remove_resource(request: SiteRequest) -> None:
    uri = request.body.get("uri") or request.http.query.get("uri", "")
    if await request.run.state.listed(SHARED, uri) is None:
        raise refusal(f"the run lists no resource {show(uri)}", 404)
    await _override(request.run, uri, None)


async def _override(run: Run, uri: str, resource: Json | None) -> None:
    try:
        await run.state.override(uri, resource)
    except Failure as failure:
        raise refusal(str(failure), 413) from None


@ROUTES.add("POST", f"{RUN}/publish", ["method"], method={"enum": list(FILTER_KIND_OF)}, uri=_URI)
async def _publish(request: SiteRequest) -> None:
    run, method, uri = request.run, request.body["method"], request.body.get("uri")
    if (uri is None) == (method == ResourceUpdated.method):
        raise refusal(f"{ResourceUpdated.method} needs a uri, and no other takes one")
    if uri is None and not can_deliver(run, FILTER_KIND_OF[method]):
        raise refusal(f"this run's capabilities do not declare {method}: try scenario board", 409)
    change = ResourceUpdated(uri) if uri else LIST_CHANGES[FILTER_KIND_OF[method]]
    for scope in await run.state.scopes():
        await run.state.announce(scope, change)


@ROUTES.add("POST", f"{RUN}/advance")
async def _advance(request: SiteRequest) -> None:
    if (scenario := request.run.settings.scenario) != "review":
        raise refusal(f"only a review can be advanced, and this run serves {scenario}", 409)
    await request.run.advance()


@ROUTES.add("POST", f"{RUN}/wait", uri=_TEXT, count=_COUNT, timeout=_SECONDS)
async def _wait(request: SiteRequest) -> Json:
    uri, wanted = request.body.get("uri"), request.body.get("count", 1)
    timeout = request.body.get("timeout", 10)
    deadline = asyncio.get_running_loop().time() + timeout
    while (count := await request.run.store.subscribers(uri)) < wanted:
        if asyncio.get_running_loop().time() >= deadline:
            # Not 408, which a client or a proxy may take as permission to repeat the request.
            raise refusal(f"{count} of {wanted} subscribers came within {timeout} s", 409)
        await asyncio.sleep(_POLL_SECONDS)
        await request.find_run()  # it may have been deleted meanwhile
    return {"subscribers": count}


@ROUTES.add("POST", f"{RUN}/end-streams", how={"enum": ["result", "cancelled", "both", "drop"]})
async def _end_streams(request: SiteRequest) -> None:
    await request.run.end_streams(request.body.get("how", "result"))


@ROUTES.add("POST", f"{RUN}/expire-sessions")
async def _expire_sessions(request: SiteRequest) -> Json:
    return {"expired": await request.run.expire_sessions()}


async def _change_grants(what: str, request: SiteRequest) -> Json:
    if request.run.oauth is None:
        raise refusal("this run has no OAuth: start it with --oauth, or the setting oauth", 409)
    return await oauth.change(request.run, what, oauth.CHANGES[what])


for _what in oauth.CHANGES:
    ROUTES.add("POST", f"{RUN}/{_what}")(partial(_change_grants, _what))


@ROUTES.add("POST", f"{RUN}/reset")
async def _reset(request: SiteRequest) -> None:
    await request.run.reset()


@ROUTES.add("GET", f"{RUN}/trace")
async def _trace(request: SiteRequest) -> Any:
    run, after = request.run, request.after or 0
    if (form := request.http.query.get("format", "json")) not in ("json", "jsonl"):
        raise refusal(f"format must be json or jsonl, not {show(form)}")
    await run.live_check.catch_up()  # so that the trace has its `finding` records
    found = await run.store.records(after)
    if form == "jsonl":
        return web.Response(body=records.dump(run.id, found), content_type="application/jsonl")
    return {"version": records.VERSION, "records": [record.to_json() for record in found]}


@ROUTES.add("GET", f"{RUN}/findings")
async def _findings(request: SiteRequest) -> Json:
    return {"findings": [record.to_json() for record in await request.run.live_check.findings()]}


# Cases and verdicts. These import late, to spare start-up.


@ROUTES.add("GET", "/api/cases")
async def _cases(request: SiteRequest) -> list[Json]:
    from mcp_sub_server.workloads.catalogue import CASES, described

    return list(map(described, CASES.values()))


@ROUTES.add("GET", f"{RUN}/verdict")
async def _verdict(request: SiteRequest) -> Json:
    from mcp_sub_server.rules.engine import findings
    from mcp_sub_server.workloads.unwatched import verdict_on

    run = request.run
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


@ROUTES.add("POST", f"{RUN}/inject", ["case"], case=_TEXT, on=_TEXT, times=_TIMES)
async def _inject(request: SiteRequest) -> None:
    from mcp_sub_server.workloads.catalogue import find
    from mcp_sub_server.workloads.injection import Injection

    run, body = request.run, request.body
    if run.settings.case is not None:
        raise refusal("this run has a case of its own", 409)
    injection = Injection(find(body["case"]), body.get("on"), int(body.get("times", 1)), run)
    known = (METHODS[revision].get(injection.method) for revision in run.revisions)
    if not any(method and method.result for method in known):
        raise refusal(f"{show(injection.method)} is no request that this run answers")
    injector = request.host.injector_of(run)
    await injector.current_plans()  # or an earlier reset would clear this one too
    injector.add(injection)


@ROUTES.add("GET", f"{RUN}/unreached")
async def _unreached(request: SiteRequest) -> Json:
    from mcp_sub_server.grading.evidence import Evidence
    from mcp_sub_server.workloads.injection import Injection

    run = request.run
    if run.settings.case in (None, "control"):
        plans = await request.host.injector_of(run).current_plans()
        injections = (plan for plan in plans if isinstance(plan, Injection))
        return {"cases": [case for injection in injections for case in injection.unreached]}
    faults = Evidence(await run.store.records()).faults
    reached = {case for fault in faults for case in fault.fields["case"].split("+")}
    return {"cases": [case for case in str(run.settings.case).split("+") if case not in reached]}
