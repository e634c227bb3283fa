"""`audit`: test the resource subscriptions of any MCP server."""

from collections.abc import Sequence
from typing import Any

import click
import orjson
from yarl import URL

from mcp_sub_server.audit import reports, results, triggers
from mcp_sub_server.audit.runner import AuditSettings, observe
from mcp_sub_server.cli import outputs, sign_in
from mcp_sub_server.cli.options import Seconds, server_argument, url_or_command
from mcp_sub_server.client.oauth.authorizer import authorizer_for
from mcp_sub_server.drivers.process import run_interruptibly
from mcp_sub_server.protocol import jsonrpc, revisions
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.headers import TOKEN
from mcp_sub_server.protocol.schema import format_checks

_SECONDS = Seconds(0, 3600, min_open=True)


@click.command("audit", short_help="Test the resource subscriptions of any MCP server.")
@server_argument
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
    default=5,
    show_default=True,
    help="How long to watch, after the last update, for a change that has none.",
)
@click.option(
    "--token", envvar="MCP_AUDIT_TOKEN", show_envvar=True, help="Send this as a bearer token."
)
@click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="Send this header.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option("--junit", type=outputs.FILE, help="Write the results as JUnit XML too.")
@click.option("--trace", type=outputs.FILE, help="Add the trace, which the results cite, to FILE.")
@sign_in.options
def command(words: tuple[str, ...], uri: str, as_json: bool, **options: Any) -> int:
    """Subscribe to a resource, make it change, and grade each step.

    The change comes from --tool or --shell. With neither, you are asked to make it by hand. It is
    made four times in each era, and should change the content each time.

    Exits 0 if subscriptions work, 1 if the server breaks a MUST or a subscriber would miss the
    change, 2 if that could not be tested, and 130 when interrupted, after the results so far.
    """
    server = url_or_command(words)
    if not format_checks()["uri"](uri):
        raise click.UsageError(f"not a URI: {uri!r} (it needs a scheme, and percent-encoding)")
    trigger = _trigger(uri, options["tool"], options["arguments"], options["shell"])
    headers = _headers(server, options["header"], options["token"])
    authorizer = authorizer_for(server, headers, sign_in.settings(options))
    settings = AuditSettings(
        server, uri, trigger, headers, options["timeout"], options["settle"], authorizer
    )
    named = revisions.BY_NAME.get(options["revision"])
    eras = [(named,)] if named else [revisions.MODERN, revisions.LEGACY]
    junit, trace = options["junit"], options["trace"]
    uses = [*words, options["shell"] or ""]
    files = outputs.check({"--junit": junit, "--trace": trace}, uses=uses)

    with outputs.ClientTrace(trace) as sink:
        graded = results.grade(run_interruptibly(observe(settings, eras, [sink])))
    # The file first: it must not be lost if stdout has been closed.
    if junit and sink.reached_server:
        files.write("--junit", junit, reports.to_junit(graded).encode())
    # As bytes, since a Windows pipe's code page cannot spell all that a resource may hold.
    if as_json:
        click.echo(orjson.dumps(reports.to_json(graded, uri), option=orjson.OPT_INDENT_2))
    else:
        click.echo(reports.to_text(graded).encode())
    outputs.raise_failures(files)
    return results.exit_code(graded)


def _trigger(
    uri: str, tool: str | None, arguments: str | None, shell: str | None
) -> triggers.ChangeTrigger:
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
