"""`cases`: list the catalogue."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import click
import orjson

from mcp_sub_server.faults.case import Case
from mcp_sub_server.faults.catalogue import CASES, SMOKE
from mcp_sub_server.server.scenarios.settings import WORKLOADS


def patterns_in(globs: Sequence[str]) -> list[str]:
    return [part.strip() for glob in globs for part in glob.split(",") if part.strip()]


def matches(case: Case, pattern: str) -> bool:
    """A group's name stands for its cases."""
    return fnmatchcase(case.id, pattern) or case.group == pattern


def select(globs: Sequence[str]) -> list[Case]:
    """The cases that match any glob, or all if there is none."""
    patterns = patterns_in(globs)
    for pattern in patterns:
        if not any(matches(case, pattern) for case in CASES.values()):
            raise click.UsageError(f"no case matches {pattern!r}: see `mcp-sub-server cases`")
    return [it for it in CASES.values() if not patterns or any(matches(it, p) for p in patterns)]


@click.command("cases")
@click.argument("globs", metavar="[GLOB]...", nargs=-1)
@click.option("--workload", type=click.Choice(WORKLOADS), help="Only the cases of this workload.")
@click.option("--smoke", is_flag=True, help="Only the cases that fuzz --smoke runs.")
@click.option("--json", "as_json", is_flag=True, help="Print an array, with every detail.")
def command(globs: tuple[str, ...], workload: str | None, smoke: bool, as_json: bool) -> None:
    """List the cases that fuzz can put a client through, with their class and workloads."""
    cases = [case for case in select(globs) if not smoke or case.id in SMOKE]
    cases = [case for case in cases if not workload or case.in_workload(workload)]
    if not cases:
        raise click.UsageError("no case fits all that was asked for")
    if as_json:
        click.echo(orjson.dumps([case.to_json() for case in cases], option=orjson.OPT_INDENT_2))
        return
    workloads = [",".join(filter(case.in_workload, WORKLOADS)) for case in cases]
    id_width, workloads_width = max(len(case.id) for case in cases), max(map(len, workloads))
    for case, its in zip(cases, workloads, strict=True):
        columns = case.id.ljust(id_width), case.kind.ljust(7), its.ljust(workloads_width)
        click.echo("  ".join([*columns, case.description]))
