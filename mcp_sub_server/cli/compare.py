"""`compare`: what changed between two runs of `fuzz`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from mcp_sub_server.cli.fuzz.files import read_input
from mcp_sub_server.cli.fuzz.options import INPUT
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.runner.reports.comparison import Pair, compare, name_of, read_results
from mcp_sub_server.trace.log import printable


@click.command("compare")
@click.argument("old", metavar="OLD.json", type=INPUT)
@click.argument("new", metavar="NEW.json", type=INPUT)
def command(old: Path, new: Path) -> None:
    """List what got worse and what got better between two outputs of fuzz --json.

    Exits 1 if anything got worse, and 2 if no case ran in both.
    """
    before, now = read_input("OLD", old, read_results), read_input("NEW", new, read_results)
    comparison = compare(before["results"], now["results"])
    worse = [pair for pair in comparison.pairs if pair.is_worse]
    better = [pair for pair in comparison.pairs if pair.is_better]
    partial = [path for path, run in ((old, before), (new, now)) if run.get("partial")]

    _list("Notes", [*comparison.revision_changes, *(f"{path} is partial" for path in partial)])
    _list("Worse", [_change(pair) for pair in worse])
    _list("Better", [_change(pair) for pair in better])
    for path, results in ((old, comparison.only_old), (new, comparison.only_new)):
        _list(f"Only in {path}", [f"{_name(result)}: {result['verdict']}" for result in results])
    if not comparison.pairs:
        raise click.UsageError("no case ran in both, so nothing was compared")
    same = len(comparison.pairs) - len(worse) - len(better)
    in_one = len(comparison.only_old) + len(comparison.only_new)
    click.echo(f"{len(worse)} worse, {len(better)} better, {same} the same, {in_one} in only one.")
    sys.exit(1 if worse else 0)


def _name(result: Json) -> str:
    return name_of(result) + (f" ({result['client']})" if result.get("client") else "")


def _change(pair: Pair) -> str:
    change = f"{_name(pair.new)}: {pair.old['verdict']} -> {pair.new['verdict']}"
    change += ", with a new cause" if pair.has_new_cause else ""
    return ": ".join(filter(None, (change, pair.new.get("reason"))))


def _list(heading: str, lines: Sequence[str]) -> None:
    if lines:
        click.echo("\n  ".join(map(printable, (heading, *lines))) + "\n")
