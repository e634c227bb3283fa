"""`watch`: follow the resources of any MCP server."""

import asyncio
import json
import logging
import re
import shutil
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

import click

from mcp_sub_server.cli import outputs, sign_in
from mcp_sub_server.cli.options import Seconds, split_command
from mcp_sub_server.client import Client, ClientError, Reading, follow
from mcp_sub_server.drivers.process import run_interruptibly
from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.schema import format_checks
from mcp_sub_server.server.store.memory import TraceBuffer
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.recorder import Recorder

# A server's text must not reach the terminal as control codes, nor reorder what it shows.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class _CannotFollow(click.ClickException):
    exit_code = 3


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(record.getMessage()), err=True)


@click.command("watch", short_help="Follow the resources of any MCP server.")
@click.argument("url")
@click.argument("uris", metavar="[URI]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help='Print one {"uri","text"} a line.')
@click.option("--until", metavar="TEXT", help="Exit once a resource contains TEXT.")
@click.option("--timeout", type=Seconds(0, min_open=True), help="Stop after this long.")
@click.option(
    "--revision", type=click.Choice(list(revisions.BY_NAME)), help="Speak only this revision."
)
@click.option(
    "--token", envvar="MCP_WATCH_TOKEN", show_envvar=True, help="Send this as a bearer token."
)
@click.option(
    "--no-poll",
    is_flag=True,
    help="Read a resource again only after a notification, so that a missing one shows.",
)
@click.option("--trace", type=outputs.FILE, help="Add all traffic to this trace file.")
@sign_in.options
def command(
    url: str,
    uris: tuple[str, ...],
    as_json: bool,
    until: str | None,
    timeout: float | None,
    revision: str | None,
    token: str | None,
    no_poll: bool,
    trace: Path | None,
    **sign_in_options: str | None,
) -> None:
    """Follow the resources of any MCP server, and print each as it changes.

    With no URI it follows all that are listed. In place of a URL, give the command of a stdio
    server as one argument, such as 'python server.py'. If the server asks for OAuth, you sign
    in with your browser.

    Exits 0 once --until is met (or, without it, at --timeout), 1 if --timeout comes first, 2 for
    wrong usage and 3 if the server cannot be followed.
    """
    for uri in uris:
        if not format_checks()["uri"](uri):
            quote = "" if "://" in url else ". A server's command goes in one quoted argument"
            raise click.UsageError(
                f"not a URI: {uri!r} (it needs a scheme, and percent-encoding){quote}"
            )
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    oauth = sign_in.settings(sign_in_options)
    outputs.check({"--trace": trace}, uses=[url])
    sink = outputs.ClientTrace(trace)
    recorder = Recorder(TraceBuffer("watch"), [sink]) if trace else None
    try:
        client = Client(
            _server(url), revision=revision, headers=headers, oauth=oauth, recorder=recorder
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    logging.basicConfig(handlers=[_Warnings()])
    with sink:
        readings = follow(client, uris, poll=not no_poll)
        try:
            run_interruptibly(_watch(client, readings, as_json, until, timeout))
        except ClientError as error:
            raise _CannotFollow(str(error)) from None


def _server(named: str) -> str | list[str]:
    if re.match(r"[\w+.-]+://", named):
        return named
    try:
        # The whole of it first, since a program's path may have spaces.
        words = [named] if shutil.which(named) else split_command(named)
    except ValueError as error:
        raise click.UsageError(f"cannot read the command {named!r}: {error}") from None
    if not words or not (program := shutil.which(words[0])):
        raise click.UsageError(f"{named!r} is not an http or https URL, nor an installed program")
    return [program, *words[1:]]


async def _watch(
    client: Client,
    readings: AsyncGenerator[Reading, None],
    as_json: bool,
    until: str | None,
    timeout: float | None,
) -> None:
    is_connected = has_read = False
    # The limit is the inner of the two, so that slow closing cannot turn a success into a timeout.
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(timeout) as limit:
                await stack.enter_async_context(client)
                is_connected = True
                async with aclosing(readings):
                    async for reading in readings:
                        has_read = True
                        if not reading.is_repeat:
                            _print(reading, as_json)
                        if until is not None and reading.text is not None and until in reading.text:
                            return
        except TimeoutError:
            if not limit.expired():
                raise
            if not is_connected:
                late = f"the server did not answer, or nobody signed in, within {timeout:g} s"
                raise _CannotFollow(late) from None
            if until is not None:
                raise click.ClickException(
                    f"{until!r} did not appear within {timeout:g} s"
                ) from None
            if not has_read:
                raise _CannotFollow(f"no resource could be read within {timeout:g} s") from None


def _print(reading: Reading, as_json: bool) -> None:
    if reading.text is None:
        click.echo(f"--- {printable(reading.uri)} is binary", err=as_json)
    elif as_json:
        click.echo(json.dumps({"uri": reading.uri, "text": reading.text}))
    else:
        text = reading.text.replace("\r\n", "\n").removesuffix("\n")
        text = _CONTROLS.sub(lambda match: printable(match[0]), text)
        click.secho(f"--- {printable(reading.uri)}", bold=True)
        # As bytes, since a console's own encoding may lack some of the characters.
        click.echo(text.encode())
