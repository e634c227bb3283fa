"""`tap`: record and show the traffic between any client and any server."""

import asyncio
import shutil
from pathlib import Path

import click
from yarl import URL

from mcp_sub_server.cli import loop, outputs
from mcp_sub_server.cli.options import server_argument, url_or_command
from mcp_sub_server.drivers.process import StartError
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.tap.injection import FaultOptions
from mcp_sub_server.tap.runner import DEFAULT_PORT, SetupError, TapSettings, tap_command, tap_url


@click.command("tap", short_help="Record the traffic between any client and any server.")
@server_argument
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"The loopback port to listen on, or 0 for any. Default: {DEFAULT_PORT} for a URL. "
    "A command gets a viewer only with this option.",
)
@click.option(
    "--trace",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Add the trace to FILE.",
)
@click.option("--case", metavar="ID", help="Inject this case's fault into an answer of the server.")
@click.option("--on", metavar="METHOD", help="The method whose answer gets it.")
@click.option("--times", type=click.IntRange(1), help="How many such answers get it. Default: 1.")
@click.option("--wire", is_flag=True, help="Log every byte in both directions.")
@click.option("--allow-origin", multiple=True, metavar="ORIGIN", help="Accept this Origin too.")
@click.option("--allow-host", multiple=True, metavar="HOST", help="Accept this Host too.")
def command(
    words: tuple[str, ...],
    port: int | None,
    trace: Path | None,
    case: str | None,
    on: str | None,
    times: int | None,
    wire: bool,
    allow_origin: tuple[str, ...],
    allow_host: tuple[str, ...],
) -> int:
    """Stand between a client and its server, and show what passes in the viewer.

    Given a URL, it serves that server at /mcp until Ctrl-C. Given a command, it takes the place of
    that stdio server in a host's configuration, and exits with the server's exit code.

    Credentials are redacted in all that it shows or saves.
    """
    server = url_or_command(words)
    fault = _fault(case, on, times, over_stdio=not isinstance(server, URL))
    if not isinstance(server, URL):
        outputs.refuse_trace_on_stdout(trace)
        trace = trace if shutil.which(server[0]) else None  # nothing will run
    settings = TapSettings(port, trace, wire, allow_origin, allow_host, fault)

    async def run() -> int:
        stop = loop.stop_request(on_hangup=True)
        if not isinstance(server, URL):
            return await tap_command(server, settings, stop)
        await tap_url(server, settings, stop)
        return 0

    loop.fill_closed_streams()
    try:
        # uvloop would give the server sockets where it expects pipes.
        return loop.run(run()) if isinstance(server, URL) else asyncio.run(run())
    except SetupError as error:
        raise click.ClickException(str(error)) from None
    except (StartError, ProtocolError) as error:
        raise click.UsageError(str(error)) from None


def _fault(
    case_id: str | None, method: str | None, times: int | None, *, over_stdio: bool
) -> FaultOptions | None:
    if (case_id, method, times) == (None, None, None):
        return None
    if case_id is None or not method:
        raise click.UsageError("a fault needs both --case ID and --on METHOD")
    from mcp_sub_server.workloads.catalogue import find  # it takes a while, and most taps have none

    try:
        case = find(case_id)
    except ProtocolError as error:
        raise click.UsageError(str(error)) from None
    if all((transport == STDIO) != over_stdio for transport in case.transports):
        raise click.UsageError(f"the case {case.id} applies only to {', '.join(case.transports)}")
    return FaultOptions(case, method, times or 1)
