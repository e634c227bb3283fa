"""`mcp-sub-server check`: validate frames that were captured anywhere."""

import sys
from typing import BinaryIO

import click
import orjson

from mcp_sub_server.analysis import conversation, report
from mcp_sub_server.analysis.decode import captures as capture
from mcp_sub_server.analysis.model import UnreadableCapture
from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.trace.log import printable

_REQUESTS = sorted({m.name for table in METHODS.values() for m in table.values() if m.result})


@click.command("check")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--revision",
    type=click.Choice(list(revisions.BY_NAME)),
    metavar="REVISION",
    help="Hold every frame to this revision, whatever the frames say.",
)
@click.option(
    "--answers",
    type=click.Choice(_REQUESTS),
    metavar="METHOD",
    help="The method that a result answers when its request is not in the capture.",
)
@click.option("--json", "as_json", is_flag=True, help="Report each message as JSON.")
def command(file: BinaryIO, revision: str | None, answers: str | None, as_json: bool) -> None:
    """Validate captured MCP frames.

    FILE, or - for standard input, holds JSON Lines, one JSON value or array, a raw SSE body, or
    a trace. Exits 0 if nothing is wrong but a missed SHOULD, 1 for a schema error or a broken
    MUST, and 2 for unreadable input.
    """
    name = getattr(file, "name", "<stdin>")
    try:
        frames = capture.read(file.read(capture.MAX_BYTES + 1))
    except (UnreadableCapture, OSError) as error:
        raise click.UsageError(printable(f"cannot read {name}: {error}")) from None
    judgements = conversation.check(frames, revisions.BY_NAME.get(revision or ""), answers)
    # As bytes, since a Windows pipe's code page cannot spell all that a frame may hold.
    if as_json:
        click.echo(orjson.dumps(report.as_json(judgements), option=orjson.OPT_INDENT_2))
    else:
        click.echo(report.as_text(judgements, name).encode())
    sys.exit(1 if any(judgement.status == "invalid" for judgement in judgements) else 0)
