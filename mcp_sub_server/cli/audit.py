"""`audit`: test the resource subscriptions of any MCP server."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click
import orjson
from yarl import URL

from mcp_sub_server.audit import reports, results, triggers
from mcp_sub_server.audit.results import EraResult
from mcp_sub_server.audit.runner import AuditSettings, observe
from mcp_sub_server.cli import target
from mcp_sub_server.cli.options import Seconds
from mcp_sub_server.client.tool_headers import TOKEN
from mcp_sub_server.drivers.process import run_interruptibly
from mcp_sub_server.protocol import jsonrpc, revisions
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.violation import format_checks
from mcp_sub_server.trace.files import trace_file
from mcp_sub_server.trace.sinks import Sink

_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
_SECONDS = Seconds(0, 3600, min_open=True)


@click.command("audit", short_help="Test the resource subscriptions of any MCP server.")
@target.argument
@click.option("--uri", required=True, metavar="URI", help="The resource to subscribe to.")
@click.option("--tool", metavar="NAME", help="A tool that changes it. No other is called.")
@click.option("--arguments", metavar="JSON", help="The tool's arguments, as an object.")
@click.option("--shell", metavar="COMMAND", help="A shell command that changes it.")
@click.option(
    "--revision",
    type=click.Choice(list(revisions.BY_NAME)),
    metavar="REVISION",
    help="Test only this revision. By default, each era that the server speaks.",
)
@click.option(
    "--timeout", type=_SECONDS, default=5, show_default=True, help="The wait for an update."
)
@click.option(
    "--settle",
    type=_SECONDS,
    default=1,
    show_default=True,
    help="The silence after which no further update is expected.",
)
@click.option(
    "--token", envvar="MCP_AUDIT_TOKEN", show_envvar=True, help="Send this as a bearer token."
)
@click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="Send this header.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option("--junit", type=_FILE, help="Write the results as JUnit XML too.")
@click.option("--trace", type=_FILE, help="Write the trace, whose records the results cite.")
def command(words: tuple[str, ...], uri: str, as_json: bool, **options: Any) -> int:
    """Subscribe to a resource, make it change, and grade each step.

    The change comes from --tool or --shell. With neither, you are asked to make it by hand. It is
    made twice in each era, and should change the content each time.

    Exits 0 if subscriptions work, 1 if the server breaks a MUST or a subscriber would miss the
    change, and 2 if that could not be tested.
    """
    server = target.url_or_command(words)
    if not format_checks()["uri"](uri):
        raise click.UsageError(f"not a URI: {uri!r} (it needs a scheme, and percent-encoding)")
    trigger = _trigger(uri, options["tool"], options["arguments"], options["shell"])
    headers = _headers(server, options["header"], options["token"])
    settings = AuditSettings(server, uri, trigger, headers, options["timeout"], options["settle"])
    named = revisions.BY_NAME.get(options["revision"])
    eras = [(named,)] if named else [revisions.MODERN, revisions.LEGACY]
    junit, trace = options["junit"], options["trace"]

    with ExitStack() as files:
        # Before the server is changed, so that a wrong path costs nothing.
        if junit:
            with _writing(junit):
                junit.write_bytes(b"")
        with _writing(trace):
            sinks = [files.enter_context(trace_file(trace, _trace_failed))] if trace else []
        graded = run_interruptibly(_audit(settings, eras, sinks))
    # As bytes, since a Windows pipe's code page cannot spell all that a resource may hold.
    if as_json:
        click.echo(orjson.dumps(reports.to_json(graded, uri), option=orjson.OPT_INDENT_2))
    else:
        click.echo(reports.to_text(graded).encode())
    if junit:
        with _writing(junit):
            junit.write_bytes(reports.to_junit(graded).encode())
    return results.exit_code(graded)


async def _audit(
    settings: AuditSettings, eras: Sequence[Sequence[Revision]], sinks: Sequence[Sink]
) -> list[EraResult]:
    return results.grade([await observe(settings, era, sinks) for era in eras])


def _trigger(
    uri: str, tool: str | None, arguments: str | None, shell: str | None
) -> triggers.Trigger:
    if tool is not None and shell is not None:
        raise click.UsageError("give --tool or --shell, not both")
    if tool is None and arguments is not None:
        raise click.UsageError("--arguments needs --tool")
    if shell is not None:
        return triggers.shell(shell)
    if tool is None:
        return triggers.by_hand(uri, lambda line: click.echo(line, err=True))
    try:
        value = jsonrpc.parse(b"{}" if arguments is None else arguments.encode())
    except ProtocolError as error:
        raise click.UsageError(f"--arguments: {error.message}") from None
    if not isinstance(value, dict):
        raise click.UsageError('--arguments must be a JSON object, such as {"by": 1}')
    return triggers.tool(tool, value)


def _headers(server: URL | list[str], lines: Sequence[str], token: str | None) -> dict[str, str]:
    if not isinstance(server, URL):
        if lines:
            raise click.UsageError("--header needs a URL: stdio has no headers")
        return {}
    headers = {}
    for line in [*([f"Authorization: Bearer {token}"] if token else ()), *lines]:
        name, colon, value = line.partition(":")
        if not (colon and TOKEN.fullmatch(name) and value.isprintable()):
            # It is not quoted, since it may be a credential.
            raise click.UsageError("a header must be 'Name: value', on one line")
        headers[name] = value.strip()
    return headers


@contextmanager
def _writing(path: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.UsageError(f"cannot write {str(path)!r}: {error.strerror}") from None


def _trace_failed(error: OSError) -> None:
    click.echo(f"warning: the trace file gets no more records: {error.strerror}", err=True)
