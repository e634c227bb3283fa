"""Our client signs in through a tap. tests/peers has the official SDKs do the same."""

from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pytest
from yarl import URL

from mcp_sub_server.client import SignInError, without_browser
from mcp_sub_server.faults.kinds import Header, RedirectParameter
from mcp_sub_server.faults.points import AUTHORIZE, CHALLENGE
from mcp_sub_server.faults.triggers import always
from mcp_sub_server.server.oauth.grants import CONFIDENTIAL_SECRET
from mcp_sub_server.tap import runner
from mcp_sub_server.trace import records
from tests.support.oauth import SPRINT, protected

NO_METADATA = {"resource_metadata_at": [], "server_metadata_at": [], "iss": False}


async def browse(url):
    """Follows each redirect but the one to the client."""
    while url and not url.startswith("http://127.0.0.1:8091/"):
        url = await without_browser(url)
    return url


@asynccontextmanager
async def tapped(url):
    """Gives the tap's origin and its trace."""
    async with runner._Parts(
        runner.TapSettings(), URL(url).host_port_subcomponent, log_fd=2
    ) as parts:
        yield await parts.listen(parts.http_tap(URL(url)).handle, 0), parts._buffer


@pytest.mark.parametrize(
    ("path", "triggers", "settings"),
    [
        ("/mcp", (), {"origins": 2, "issuer_at": 1, "resource_metadata_at": ["/m"]}),
        ("/sse", (), {"iss": False, "auth_methods": ["client_secret_basic"]}),
        ("/mcp", always(CHALLENGE, Header("WWW-Authenticate", "")), {"origins": 1, **NO_METADATA}),
    ],
)
async def test_signing_in_and_refreshing(path, triggers, settings):
    async with protected(triggers, **settings) as server, AsyncExitStack() as stack:
        real_url = server.sse_url if path == "/sse" else server.url
        origin, trace = await stack.enter_async_context(tapped(real_url))
        async with server.client(origin + path, authorize=browse) as client:
            await server.cause("expire tokens")
            assert await client.read_resource(SPRINT)
        statuses = [each["status"] for each in await server.events("authorize", "token", "refresh")]
        assert (statuses, await server.broken()) == ([302, 200, 200], [])
        saved = records.dump("tap", await trace.records())
        assert b"tk_" not in saved and b"grant_type=refresh_token" in saved


async def test_a_registered_client_names_the_taps_issuer():
    async with protected() as server, tapped(server.url) as (origin, _):
        async with aiohttp.request("GET", f"{origin}/.well-known/oauth-protected-resource") as got:
            [issuer] = (await got.json())["authorization_servers"]
        known = {"client_id": "test-client", "client_secret": CONFIDENTIAL_SECRET, "issuer": issuer}
        async with server.client(f"{origin}/mcp", authorize=browse, **known):
            assert await server.count("register", "token") == [0, 1]
        for path, status in [
            (f"{issuer}/authorize?redirect_uri=https://site.test/", 400),
            (f"{origin}/issuer-000000/authorize", 404),
        ]:
            async with aiohttp.request("GET", path, allow_redirects=False) as got:
                assert got.status == status


async def test_a_wrong_iss_still_reaches_the_client():
    wrong = always(AUTHORIZE, RedirectParameter("iss", "https://site.test"))
    async with protected(wrong) as server, tapped(server.url) as (origin, _):
        with pytest.raises(SignInError, match="wrong iss"):
            await server.client(f"{origin}/mcp", authorize=browse).__aenter__()


async def test_an_open_server_does_not_seem_protected(board):
    async with tapped(board.url) as (origin, _):
        for name in ("oauth-protected-resource/mcp", "oauth-authorization-server"):
            async with aiohttp.request("GET", f"{origin}/.well-known/{name}") as got:
                assert got.status == 404
