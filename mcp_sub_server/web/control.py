"""The control API: JSON routes by which a test, in any language, drives a run."""

import asyncio
from functools import partial
from typing import Any

from aiohttp import web

from mcp_sub_server import workloads
from mcp_sub_server.protocol.changes import FILTER_KIND_OF, LIST_CHANGES, ResourceUpdated
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.server.oauth import endpoints as oauth
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Failure
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import DEFAULT_RUN, SHARED
from mcp_sub_server.server.subscriptions import can_deliver
from mcp_sub_server.trace import records
from mcp_sub_server.web.site import Route, SiteRequest, json_response

MAX_WAIT_SECONDS = 300
_POLL_SECONDS = 0.01

_URI = {"type": "string", "format": "uri", "maxLength": 2048}
_NAME = {"type": "string", "maxLength": 1000}
_DONE = {"ok": True}


def _describe(request: SiteRequest, run: Run) -> Json:
    return {"id": run.id, "url": request.url_of(run)}


def _in_full(request: SiteRequest, run: Run) -> Json:
    task = getattr(run.scenario, "task", None)
    workload = task.name if task else run.settings.workload or workloads.DEFAULT
    return {**_describe(request, run), "settings": run.settings.to_json() | {"workload": workload}}


async def _create(request: SiteRequest) -> web.Response:
    values = {**request.body.pop("settings", {}), **request.body}
    settings = RunSettings().merged(values)
    if settings.case is not None:
        _check_case_has_http(settings.case)
    run = await request.runs.create(settings)
    return json_response(_describe(request, run), 201)


def _check_case_has_http(case_id: str) -> None:
    from mcp_sub_server.workloads.catalogue import find  # late, to spare start-up

    if case_id != "control" and find(case_id).transports == (STDIO,):
        raise refusal(f"the case {case_id} is for stdio alone: use serve --stdio --case")


async def _list(request: SiteRequest) -> Json:
    await request.runs.default()
    runs = [await request.runs.peek(run_id) for run_id in await request.runs.ids()]
    return {"runs": [_in_full(request, run) for run in runs if run]}


async def _show(request: SiteRequest) -> Json:
    return _in_full(request, await request.run())


async def _delete(request: SiteRequest) -> Json:
    run = await request.run()
    if run.id == DEFAULT_RUN:
        raise refusal("the default run cannot be deleted, only reset", 409)
    await request.runs.delete(run)
    return _DONE


async def _set_resource(request: SiteRequest) -> Json:
    resource = dict(request.body)
    uri = resource.pop("uri")
    if ("text" in resource) == ("blob" in resource):
        raise refusal("a resource needs either text or blob")
    await _override(await request.run(), uri, resource)
    return _DONE


async def _remove_resource(request: SiteRequest) -> Json:
    run, uri = await request.run(), request.body.get("uri") or request.http.query.get("uri", "")
    if await run.state.listed(SHARED, uri) is None:
        raise refusal(f"the run lists no resource {show(uri)}", 404)
    await _override(run, uri, None)
    return _DONE


async def _override(run: Run, uri: str, resource: Json | None) -> None:
    try:
        await run.state.override(uri, resource)
    except Failure as failure:
        raise refusal(str(failure), 413) from None


async def _publish(request: SiteRequest) -> Json:
    run, method, uri = await request.run(), request.body["method"], request.body.get("uri")
    if (uri is None) == (method == ResourceUpdated.method):
        raise refusal(f"{ResourceUpdated.method} needs a uri, and no other takes one")
    if uri is None and not can_deliver(run, FILTER_KIND_OF[method]):
        raise refusal(f"this run's capabilities do not declare {method}: try scenario board", 409)
    change = ResourceUpdated(uri) if uri else LIST_CHANGES[FILTER_KIND_OF[method]]
    for scope in await run.state.scopes():
        await run.state.announce(scope, change)
    return _DONE


async def _advance(request: SiteRequest) -> Json:
    run = await request.run()
    if run.settings.scenario != "review":
        raise refusal(
            f"only a review can be advanced, and this run serves {run.settings.scenario}", 409
        )
    await run.advance()
    return _DONE


async def _wait(request: SiteRequest) -> Json:
    uri, wanted = request.body.get("uri"), request.body.get("count", 1)
    timeout = request.body.get("timeout", 10)
    deadline = asyncio.get_running_loop().time() + timeout
    while (count := await (await request.run()).store.subscribers(uri)) < wanted:
        if asyncio.get_running_loop().time() >= deadline:
            # Not 408, which a client or a proxy may take as permission to repeat the request.
            raise refusal(f"{count} of {wanted} subscribers came within {timeout} s", 409)
        await asyncio.sleep(_POLL_SECONDS)
    return {"subscribers": count}


async def _end_streams(request: SiteRequest) -> Json:
    run = await request.run()
    await run.end_streams(request.body.get("how", "result"))
    return _DONE


async def _expire_sessions(request: SiteRequest) -> Json:
    run = await request.run()
    return {"expired": await run.expire_sessions()}


async def _change_grants(what: str, request: SiteRequest) -> Json:
    run = await request.run()
    if run.oauth is None:
        raise refusal("this run has no OAuth: start it with --oauth, or the setting oauth", 409)
    return await oauth.change(run, what, oauth.CHANGES[what])


async def _reset(request: SiteRequest) -> Json:
    run = await request.run()
    await run.reset()
    return _DONE


async def _trace(request: SiteRequest) -> Any:
    run, query = await request.run(), request.http.query
    after = request.after or 0
    if (form := query.get("format", "json")) not in ("json", "jsonl"):
        raise refusal(f"format must be json or jsonl, not {show(form)}")
    await run.live_check.catch_up()  # so that the trace has its `finding` records
    found = await run.store.records(after)
    if form == "jsonl":
        return web.Response(body=records.dump(run.id, found), content_type="application/jsonl")
    return {"version": records.VERSION, "records": [record.to_json() for record in found]}


async def _findings(request: SiteRequest) -> Json:
    run = await request.run()
    return {"findings": [record.to_json() for record in await run.live_check.findings()]}


RUN = r"/api/runs/(?P<run>[\w-]{1,64})"

ROUTES = (
    Route("GET", "/api/runs", _list),
    Route(
        "POST",
        "/api/runs",
        _create,
        {"scenario": {}, "revisions": {}, "case": {}, "settings": {"type": "object"}},
    ),
    Route("GET", RUN, _show),
    Route("DELETE", RUN, _delete),
    Route(
        "PUT",
        f"{RUN}/resources",
        _set_resource,
        {
            "uri": _URI,
            "text": {"type": "string"},
            "blob": {"type": "string", "format": "byte"},
            "name": _NAME,
            "mime_type": _NAME,
        },
        ["uri"],
    ),
    Route("DELETE", f"{RUN}/resources", _remove_resource, {"uri": _URI}),
    Route(
        "POST",
        f"{RUN}/publish",
        _publish,
        {"method": {"enum": list(FILTER_KIND_OF)}, "uri": _URI},
        ["method"],
    ),
    Route("POST", f"{RUN}/advance", _advance),
    Route(
        "POST",
        f"{RUN}/wait",
        _wait,
        {
            "uri": {"type": "string"},
            "count": {"type": "integer", "minimum": 1},
            "timeout": {"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS},
        },
    ),
    Route(
        "POST",
        f"{RUN}/end-streams",
        _end_streams,
        {"how": {"enum": ["result", "cancelled", "both", "drop"]}},
    ),
    Route("POST", f"{RUN}/expire-sessions", _expire_sessions),
    *(Route("POST", f"{RUN}/{what}", partial(_change_grants, what)) for what in oauth.CHANGES),
    Route("POST", f"{RUN}/reset", _reset),
    Route("GET", f"{RUN}/trace", _trace),
    Route("GET", f"{RUN}/findings", _findings),
)
