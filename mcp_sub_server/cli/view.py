"""`mcp-sub-server view`: open a saved trace or a log in the viewer."""

import sys
import threading
import webbrowser
from contextlib import AsyncExitStack
from pathlib import PurePath
from typing import BinaryIO

import click

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.cli import loop
from mcp_sub_server.cli.check import revision_option
from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.rules.captures.capture import UnreadableCapture
from mcp_sub_server.trace.log import os_cause, printable
from mcp_sub_server.web.viewer import saved
from mcp_sub_server.web.viewer.page import MAX_FILE_BYTES


@click.command("view")
@click.argument("file", type=click.File("rb"))
@revision_option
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
def command(file: BinaryIO, revision: str | None, port: int, in_browser: bool | None) -> None:
    """Show a saved trace or a log in the viewer.

    FILE, or - for standard input, is anything that `check` reads: a trace, a log with frames in
    it, the output of curl -v or -i, or a HAR. The page is served until Ctrl-C.
    """
    name = printable(getattr(file, "name", "<stdin>"))
    try:
        found = saved.read(file.read(MAX_FILE_BYTES + 1), revisions.BY_NAME.get(revision or ""))
    except (UnreadableCapture, OSError) as error:
        raise click.UsageError(printable(f"cannot read {name}: {error}")) from None
    for warning in found["warnings"]:
        click.echo(printable(f"warning: {name}: {warning}"), err=True)
    if in_browser is None:
        in_browser = sys.stdout.isatty()
    loop.run(_serve({"name": PurePath(name).name, **found}, port, in_browser))


async def _serve(file: Json, port: int, in_browser: bool) -> None:
    stop = loop.stop_request()
    server = Server(ServerSettings(port=port, log_level="silent"), file)
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(server)
        except OSError as error:
            raise click.ClickException(f"cannot listen on port {port}: {os_cause(error)}") from None
        url = f"{server.origin}/"
        click.echo(f"viewer at {url}")
        if in_browser:  # some browsers keep the call waiting until they exit
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        await stop.wait()
