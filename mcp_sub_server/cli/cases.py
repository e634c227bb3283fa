"""`cases`: list the catalogue."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import click
import orjson

from mcp_sub_server import workloads
from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.workloads.catalogue import CASES, described, find, workloads_of


def patterns_in(globs: Sequence[str]) -> list[str]:
    return [part.strip() for glob in globs for part in glob.split(",") if part.strip()]


def matches(case: Case, pattern: str) -> bool:
    """A group's name stands for its cases."""
    return fnmatchcase(case.id, pattern) or case.group == pattern


def select(globs: Sequence[str]) -> list[Case]:
    """The cases that match any glob, or all if there is none. `a+b` is two cases at once."""
    patterns = patterns_in(globs)
    try:
        joined = [find(pattern) for pattern in dict.fromkeys(patterns) if "+" in pattern]
    except ProtocolError as error:
        raise click.UsageError(str(error)) from None
    for pattern in patterns:
        if "+" not in pattern and not any(matches(case, pattern) for case in CASES.values()):
            raise click.UsageError(f"no case matches {pattern!r}: see `mcp-sub-server cases`")
    wanted = patterns or ["*"]
    return [case for case in CASES.values() if any(matches(case, glob) for glob in wanted)] + joined


@click.command("cases")
@click.argument("globs", metavar="[GLOB]...", nargs=-1)
@click.option(
    "--workload", type=click.Choice(list(workloads.NAMES)), help="Only the cases of this workload."
)
@click.option("--smoke", is_flag=True, help="Only the cases that fuzz --smoke runs.")
@click.option("--json", "as_json", is_flag=True, help="Print an array, with every detail.")
def command(globs: tuple[str, ...], workload: str | None, smoke: bool, as_json: bool) -> None:
    """List the cases that fuzz can put a client through, with their class and workloads."""
    cases = [case for case in select(globs) if not smoke or case.smoke]
    cases = [case for case in cases if not workload or workload in workloads_of(case)]
    if not cases:
        raise click.UsageError("no case fits all that was asked for")
    if as_json:
        click.echo(orjson.dumps(list(map(described, cases)), option=orjson.OPT_INDENT_2))
        return
    names = [",".join(workloads_of(case)) for case in cases]
    id_width, workloads_width = max(len(case.id) for case in cases), max(map(len, names))
    for case, in_workloads in zip(cases, names, strict=True):
        columns = case.id.ljust(id_width), case.kind.ljust(7), in_workloads.ljust(workloads_width)
        click.echo("  ".join([*columns, case.description]))
