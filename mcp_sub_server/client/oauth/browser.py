"""Sending the user to the authorization server, and catching the redirect on a loopback port."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web
from yarl import URL

from mcp_sub_server.client.errors import SignInError
from mcp_sub_server.protocol.oauth import Url

_ANY_PORT = "http://127.0.0.1:0/callback"


class Browser:
    def __init__(self, redirect_uri: str) -> None:
        self.redirect_uri = redirect_uri
        self._state = ""
        self._redirected: asyncio.Future[str] | None = None

    async def visit(self, url: str, state: str) -> str:
        """Returns the URL that the browser is redirected to."""
        self._state, self._redirected = state, asyncio.get_running_loop().create_future()
        # Always, since nothing tells reliably whether a browser has opened.
        print(f"To sign in, open this URL if no browser does:\n{url}", file=sys.stderr, flush=True)
        threading.Thread(target=_open, args=[url], daemon=True).start()
        return await self._redirected

    async def handle(self, request: web.BaseRequest) -> web.Response:
        # Any web page can send the browser here, and that must not end the sign-in.
        is_awaited = request.query.get("state") == self._state
        if not (is_awaited and self._redirected and not self._redirected.done()):
            return web.Response(status=400, text="No sign-in is waiting for this state.\n")
        response = web.Response(text="mcp-sub-server has the response. You can close this page.\n")
        response.force_close()
        try:
            await response.prepare(request)
            await response.write_eof()
        finally:
            if not self._redirected.done():
                self._redirected.set_result(request.raw_path)
        return response


@asynccontextmanager
async def listening(redirect_uri: str | None, earlier_uri: str | None) -> AsyncIterator[Browser]:
    """With no `redirect_uri`, the earlier port is taken if it is free, to keep the registration."""
    browser = Browser("")
    runner = web.ServerRunner(web.Server(browser.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        for uri in [redirect_uri] if redirect_uri else filter(None, [earlier_uri, _ANY_PORT]):
            url = Url.of(uri)
            with suppress(OSError):
                await web.TCPSite(runner, url.host, 80 if url.port is None else url.port).start()
                browser.redirect_uri = uri.replace(":0/", f":{runner.addresses[0][1]}/", 1)
                break
        else:
            raise SignInError(f"cannot listen at the redirect URI {redirect_uri or _ANY_PORT}")
        yield browser
    finally:
        await runner.cleanup()


async def without_browser(url: str) -> str | None:
    """An `authorize` for a test authorization server, which redirects with no page of its own."""
    try:
        async with aiohttp.request(
            "GET", URL(url, encoded=True), allow_redirects=False
        ) as response:
            return response.headers.get("Location")
    except aiohttp.ClientError:
        return None


def _open(url: str) -> None:
    """In a process of its own, so that the browser cannot write to our output.

    Without TERM, `webbrowser` starts no text browser, which would wait unseen.
    """
    environment = {name: value for name, value in os.environ.items() if name != "TERM"}
    command, null = [sys.executable, "-I", "-m", "webbrowser", url], subprocess.DEVNULL
    with suppress(OSError):
        subprocess.run(
            command, stdin=null, stdout=null, stderr=null, env=environment, start_new_session=True
        )
