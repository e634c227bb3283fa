"""`serve`: run the server until it is told to stop."""

import asyncio
import os
from typing import Any
from urllib.parse import quote

import click

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.cli import loop
from mcp_sub_server.cli.serve_hints import ignored_options
from mcp_sub_server.cli.serve_options import serve_options, to_settings
from mcp_sub_server.cli.serve_summary import print_summary
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.server.store.base import StoreUnavailable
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
                await print_summary(server)
    except OSError as error:
        cause = (
            os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
        )
        where = f"listen on host {settings.host} port {settings.port}"
        action = f"open {error.filename}" if error.filename else where
        raise click.ClickException(f"cannot {action}: {cause}") from None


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
