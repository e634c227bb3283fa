"""The official SDKs, unchanged, sign in and refresh: directly, and through a tap."""

import asyncio
import subprocess

import aiohttp
import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from tests.support.outside import PEERS, node_tool
from tests.support.wire import broken_rules, events
from tests.tap.support import judged, tap


@pytest.fixture(params=["directly", "through a tap"])
def protected(request, new_run, tmp_path):
    """Gives the run, and the URL for the client. Afterwards, checks what was recorded."""
    run, trace = new_run(oauth=True, strict=True), tmp_path / "tap.jsonl"
    if request.param == "directly":
        yield run, run.url
    else:
        with tap(run.url, "--trace", trace, "--wire") as tapped:
            yield run, tapped.url
            tapped.wait_for_line("grant_type=refresh_token")
        assert "tk_" not in trace.read_text() + "".join(tapped.lines)
        checked = judged(trace)
        assert [problem for each in checked for problem in each.problems] == []
        steps = {each.message.exchange.sign_in_step for each in checked}
        assert steps >= {"resource-metadata", "server-metadata", "register", "token", "refresh"}
    steps = [events(run.trace(), f"oauth/{step}") for step in ("authorize", "token", "refresh")]
    assert [[event["status"] for event in step] for step in steps] == [[302], [200], [200]]
    assert broken_rules(run) == []


async def test_python(protected):
    run, url = protected

    async def browse(url):
        async with aiohttp.request("GET", url) as page:
            await page.read()

    visits = []

    async def open_url(url):
        visits.append(asyncio.create_task(browse(url)))

    async with (
        httpx2.AsyncClient(auth=BrowserAuth("sign-in", open_url=open_url)) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        assert len((await client.list_resources()).resources) == 1
        run.expire_tokens()
        assert len((await client.list_resource_templates()).resource_templates) == 0
    await asyncio.gather(*visits)


def test_typescript(protected):
    run, url = protected
    command, pipe = [node_tool(), PEERS / "sign_in.mjs", url], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as client:
        assert client.stdout.readline() == "1\n"
        run.expire_tokens()
        assert client.communicate("again\n")[0] == "1\n"
