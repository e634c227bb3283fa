"""`mcp-sub-server check`: validate frames that were captured anywhere."""

import sys
from typing import BinaryIO

import click
import orjson

from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.rules import report
from mcp_sub_server.rules.captures import reader
from mcp_sub_server.rules.captures.capture import UnreadableCapture
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.redaction import redact

_REQUESTS = sorted(
    {method.name for table in METHODS.values() for method in table.values() if method.result}
)

revision_option = click.option(
    "--revision",
    type=click.Choice(list(revisions.BY_NAME)),
    metavar="REVISION",
    help="Hold every frame to this revision, whatever the frames say.",
)


@click.command("check")
@click.argument("file", type=click.File("rb"))
@revision_option
@click.option(
    "--answers",
    type=click.Choice(_REQUESTS),
    metavar="METHOD",
    help="The method that a result answers when its request is not in the capture.",
)
@click.option("--json", "as_json", is_flag=True, help="Report each message as JSON.")
def command(file: BinaryIO, revision: str | None, answers: str | None, as_json: bool) -> None:
    """Validate captured MCP frames.

    FILE, or - for standard input, is a log or a paste with frames in it, JSON Lines, an SSE body,
    curl's command and output, a HAR, or a trace. Exits 0 if nothing is wrong but a missed SHOULD, 1
    for a schema error or a broken MUST, and 2 for input that is unreadable or holds no frames.
    """
    name = getattr(file, "name", "<stdin>")
    try:
        capture = reader.read(file.read(reader.MAX_BYTES + 1))
        entries = report.check_capture(capture, revisions.BY_NAME.get(revision or ""), answers)
    except (UnreadableCapture, OSError) as error:
        raise click.UsageError(printable(f"cannot read {name}: {error}")) from None
    except MemoryError:  # Python would exit with 1, which means that a frame is invalid
        raise click.UsageError(printable(f"cannot read {name}: out of memory")) from None
    for warning in capture.warnings:
        click.echo(printable(f"warning: {name}: {warning}"), err=True)
    if not entries:
        raise click.UsageError(printable(f"cannot read {name}: it holds no frames"))
    for entry in entries:
        if entry.checked.problems:  # which may quote a credential without its name
            redact(entry.checked.message.data)
    # As bytes, since a Windows pipe's code page cannot spell all that a frame may hold.
    if as_json:
        described = report.as_json(entries, capture.warnings)
        click.echo(redact(orjson.dumps(described, option=orjson.OPT_INDENT_2)))
    else:
        click.echo(report.as_text(entries, name).encode())
    sys.exit(1 if any(entry.checked.status == "invalid" for entry in entries) else 0)
