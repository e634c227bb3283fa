"""The viewer on one live trace that belongs to no run, such as the tap's."""

from aiohttp import web

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.live_check import LiveCheck
from mcp_sub_server.trace import records
from mcp_sub_server.trace.recorder import RecordStore
from mcp_sub_server.web.site import Route, Site, SiteRequest
from mcp_sub_server.web.viewer import page
from mcp_sub_server.web.viewer.feed import Feed
from mcp_sub_server.wire.listener import Guards

_TRACE = r"/viewer/api/runs/[\w-]{1,64}"


def viewer_site(
    feed: Feed,
    check: LiveCheck,
    store: RecordStore,
    guards: Guards,
    *,
    title: str,
    url: str | None = None,
) -> Site:
    """`url` is where a client should connect, if there is such a place. Both are shown as given."""
    source = {"id": store.id, "label": title, "url": url}

    async def start(request: SiteRequest) -> Json:
        return {**page.references(), "trace": source}

    async def follow(request: SiteRequest) -> web.Response:
        return await feed.of_check(request, check, source)

    async def download(request: SiteRequest) -> web.Response:
        await check.catch_up()
        body = records.dump(store.id, await store.records(0))
        return web.Response(body=body, content_type="application/jsonl")

    routes = (
        *page.ROUTES,
        Route("GET", "/viewer/api/start", start),
        Route("POST", "/viewer/api/read", feed.of_upload, reads_body=True),
        Route("GET", f"{_TRACE}/feed", follow),
        Route("GET", f"{_TRACE}/trace", download),
    )
    return Site(routes, guards, host=None)
