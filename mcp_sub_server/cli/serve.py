"""`serve`: run the server until it is told to stop.

As it stops, it prints a summary for each client: the verdict of its case, or else the probe's
checklist of how far it followed the review.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any
from urllib.parse import quote

import click

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.cli import loop
from mcp_sub_server.cli.serve_options import ignored_options, serve_options, to_settings
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import StoreUnavailable
from mcp_sub_server.trace.log import os_cause, printable
from mcp_sub_server.wire.pipes import StdoutWire, read_stdin

_HINT_LEVELS = ("debug", "info", "warn")


@click.command("serve")
@serve_options
def command(**options: Any) -> None:
    """Run the reference server."""
    try:
        settings = to_settings(options)
        loop.fill_closed_streams()
        loop.allow_many_connections()
        loop.collect_less_often()
        loop.run(_serve(settings, ignored_options(click.get_current_context(), settings)))
    except ProtocolError as error:
        raise click.UsageError(error.message) from None
    except StoreUnavailable as error:
        raise click.ClickException(f"--redis: {error}") from None
    except ModuleNotFoundError as error:
        if error.name != "redis":
            raise
        raise click.ClickException("--redis needs the extra: install with [redis]") from None


async def _serve(settings: ServerSettings, hints: list[str]) -> None:
    stop = loop.stop_request()
    try:
        async with Server(settings) as server:
            if not settings.stdio:
                await _announce(server)
            if hints and settings.log_level in _HINT_LEVELS:
                server.log.print("\n".join(hints))
            await (_serve_stdio(server, stop) if settings.stdio else stop.wait())
            if settings.log_level != "silent":
                await _print_summary(server)
    except OSError as error:
        where = f"listen on host {settings.host} port {settings.port}"
        action = f"open {error.filename}" if error.filename else where
        raise click.ClickException(f"cannot {action}: {os_cause(error)}") from None


async def _announce(server: Server) -> None:
    """At every log level, since with port 0 nothing else says where the server is."""
    run, token = await server.runs.default(), await server.api_token()
    settings = server.settings
    lines = [f"mcp-sub-server listening on {server.url_of(run)}"]
    if settings.token is None and token is not None:
        lines.append(f"viewer and control API at {server.origin}/?token={quote(token)}")
    elif settings.log_level != "silent":
        # The user's own token may be worth keeping out of a log.
        lines.append(f"viewer at {server.origin}/{'?token=YOUR_TOKEN' if token else ''}")
    if run.oauth:
        lines.append("OAuth is on, for tests only: it consents at once, and protects nothing")
    server.log.print("\n".join(lines))


async def _serve_stdio(server: Server, stop: asyncio.Event) -> None:
    run = await server.runs.default()
    wire = StdoutWire(run.recorder, run.recorder.next_wire())
    serving = asyncio.create_task(server.serve_stdio(run, wire, read_stdin()))
    stopping = asyncio.create_task(stop.wait())
    ended = asyncio.create_task(wire.ended.wait())  # as some cases end it
    await asyncio.wait([serving, stopping, ended], return_when=asyncio.FIRST_COMPLETED)
    serving.cancel()
    await asyncio.wait([serving])
    # Output is worth waiting for at the end of input, but not for long after a signal.
    flushing = asyncio.create_task(wire.flush())
    await asyncio.wait([flushing, stopping], return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([flushing], timeout=0.3)


# The summary

MAX_SUMMARY_CLIENTS = 50
# Stopping must stay quick, however much was served.
MAX_SUMMARY_SECONDS = 0.4


async def _print_summary(server: Server) -> None:
    blocks: list[str] = []
    whole = False
    with suppress(TimeoutError, StoreUnavailable):
        async with asyncio.timeout(MAX_SUMMARY_SECONDS):
            whole = await _gather(server, blocks)
    if blocks and not whole:
        blocks.append("Older clients are left out of this summary.")
    for block in reversed(blocks):
        server.log.print(f"\n{block}")


async def _gather(server: Server, blocks: list[str]) -> bool:
    from mcp_sub_server.probe.levels import assess_each  # late, to spare start-up

    for run in reversed(server.runs.local):
        if run.settings.case is not None:
            found = await _verdicts(run)
        elif run.settings.scenario == "review":
            found = ("\n".join(each.lines()) for each in assess_each(await run.store.records(0)))
        else:
            continue
        for block in found:
            if len(blocks) == MAX_SUMMARY_CLIENTS:
                return False
            blocks.append(block)
            await asyncio.sleep(0)  # lets the time limit interrupt
    return True


async def _verdicts(run: Run) -> Iterator[str]:
    """One line for each client, the newest first."""
    from mcp_sub_server.workloads.unwatched import earlier_clients, verdict_on  # rarely needed

    records = await run.store.records(0)
    verdicts = map(verdict_on, chain([records], earlier_clients(records)))
    case = run.settings.case
    return (printable(f"[verdict] case={case} {each.grade}: {each.reason}") for each in verdicts)
