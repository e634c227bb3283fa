"""`export`: print a case, or a replay file, as a script that needs only Python."""

import asyncio
import os
from pathlib import Path

import click

from mcp_sub_server import workloads
from mcp_sub_server.app import open_runner
from mcp_sub_server.cli.fuzz.files import read_input
from mcp_sub_server.cli.fuzz.options import SHORT_TRANSPORT_NAMES
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.transports import TRANSPORTS
from mcp_sub_server.runner.export import CannotExport
from mcp_sub_server.runner.export.script import export
from mcp_sub_server.runner.replay import from_replay
from mcp_sub_server.runner.reports.commands import shell_line
from mcp_sub_server.runner.reports.grouping import problem_groups
from mcp_sub_server.runner.reports.results import Report
from mcp_sub_server.runner.runner import Runner
from mcp_sub_server.workloads.catalogue import CASES, find

# These bound the size of an HTML report, and the time that it takes to make.
MAX_SCRIPTS_IN_REPORT, MAX_SCRIPT_IN_REPORT = 30, 20_000


@click.command("export")
@click.argument("source", metavar="CASE | REPLAY-FILE")
@click.option(
    "--workload",
    type=click.Choice(list(workloads.NAMES)),
    help="By default, the one with the shortest conversation.",
)
@click.option(
    "--revision",
    type=click.Choice(list(BY_NAME)),
    help="By default, the newest legacy one that the case applies to.",
)
@click.option(
    "--transport",
    type=click.Choice([*TRANSPORTS, *SHORT_TRANSPORT_NAMES]),
    help="By default, Streamable HTTP if the case applies to it.",
)
def command(source: str, workload: str | None, revision: str | None, transport: str | None) -> None:
    """Print a script that serves one case, and needs only Python's standard library.

    \b
        mcp-sub-server export sse/bom-opens-response > repro.py
        python repro.py 8000
    """
    transport = SHORT_TRANSPORT_NAMES.get(transport or "", transport)

    async def made() -> str:
        async with open_runner() as runner:
            return await _script(runner, source, workload or "", revision or "", transport or "")

    try:
        click.echo(asyncio.run(made()), nl=False)
    except CannotExport as reason:
        raise click.UsageError(f"{source} cannot be exported: {reason}") from None


async def _script(runner: Runner, source: str, workload: str, revision: str, transport: str) -> str:
    if source in CASES or not (source.endswith(".json") or os.path.exists(source)):
        try:
            case = find(source)
        except ProtocolError as error:
            raise click.UsageError(str(error)) from None
        return await export(runner, case, workload, revision, transport)
    replay = read_input("the replay file", Path(source), from_replay)
    if workload not in ("", replay.workload):
        raise click.UsageError(f"{source} is for --workload {replay.workload}")
    where = replay.workload, revision or replay.revision, transport or replay.transport
    return await export(runner, replay.as_case(Path(source).stem), *where)


async def add_scripts(report: Report, replayed: Path | None) -> None:
    """Gives the smallest case of each problem its script, or the reason why it has none."""
    if not (groups := problem_groups(*report.suites)):
        return
    async with open_runner() as runner:
        for number, group in enumerate(groups):
            result, suite = group.example, group.suite
            source = str(result.extra.get("replay") or replayed or result.case)
            workload, revision = suite.workload, result.revision or ""
            words = ["mcp-sub-server", "export", source, "--workload", workload]
            words += ["--revision", revision] if revision else []
            result.export_command = shell_line([*words, "--transport", suite.transport])
            if number >= MAX_SCRIPTS_IN_REPORT:
                continue
            try:
                script = await _script(runner, source, workload, revision, suite.transport)
            except CannotExport as reason:
                result.export_command, result.why_no_script = "", str(reason)
            except click.UsageError:  # the control run, or a trial whose file was not saved
                result.export_command, result.why_no_script = "", "it has no case or replay file"
            else:
                result.script = script if len(script) <= MAX_SCRIPT_IN_REPORT else ""
