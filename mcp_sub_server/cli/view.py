"""`mcp-sub-server view`: open a saved trace in the viewer."""

import os
import sys
import threading
import webbrowser
from pathlib import PurePath
from typing import BinaryIO

import click

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.cli import loop
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import TraceError
from mcp_sub_server.web.viewer import saved


@click.command("view")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="The loopback port to serve the page on. By default, any free one.",
)
@click.option(
    "--open/--no-open",
    "in_browser",
    default=None,
    help="Open the page in a browser. By default, only when run in a terminal.",
)
def command(file: BinaryIO, port: int, in_browser: bool | None) -> None:
    """Show a saved trace in the viewer.

    FILE, or - for standard input, comes from `serve --trace` or the viewer's Download button.
    The page is served until Ctrl-C.
    """
    name = printable(getattr(file, "name", "<stdin>"))
    try:
        runs = saved.read(file.read(saved.MAX_BYTES + 1))
    except (TraceError, OSError) as error:
        raise click.UsageError(printable(f"cannot read {name}: {error}")) from None
    if in_browser is None:
        in_browser = sys.stdout.isatty()
    try:
        loop.run(_serve({"name": PurePath(name).name, "runs": runs}, port, in_browser))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise click.ClickException(f"cannot listen on port {port}: {cause}") from None


async def _serve(trace: Json, port: int, in_browser: bool) -> None:
    stop = loop.stop_request()
    async with Server(ServerSettings(port=port, log_level="silent"), trace) as server:
        url = f"{server.origin}/"
        click.echo(f"viewer at {url}")
        if in_browser:  # some browsers keep the call waiting until they exit
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        await stop.wait()
