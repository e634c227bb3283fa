"""`adapters`: list the ready-made adapters, or copy one out of the package."""

import os
import shlex
from pathlib import Path

import click

from mcp_sub_server.adapters.catalogue import ADAPTERS, ReadyMade
from mcp_sub_server.cli import outputs


def _list() -> None:
    name_width = max(map(len, ADAPTERS))
    for adapter in ADAPTERS.values():
        click.echo(f"{adapter.name:{name_width}}  {adapter.library} {adapter.version}")


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.is_file() and path.read_bytes() == data
    except OSError:
        return False


def _copy(adapter: ReadyMade, folder: Path) -> None:
    files = outputs.check({}, folders={"FOLDER": folder})
    missing = {}
    for source in adapter.files():
        target, data = folder / source.name, source.read_bytes()
        if not os.path.lexists(target):
            missing[target] = data
        elif not _holds(target, data):
            raise click.UsageError(f"{str(target)!r} would be overwritten: name another folder")
    for target, data in missing.items():
        files.write("FOLDER", target, data)
    outputs.raise_failures(files)
    click.echo(f"build: (cd {shlex.quote(str(folder.resolve()))} && {adapter.build})")
    click.echo(f"run:   mcp-sub-server fuzz --adapter -- {shlex.join(adapter.run(folder))}")


@click.command("adapters")
@click.argument("name", required=False)
@click.argument("folder", type=outputs.FOLDER, required=False)
def command(name: str | None, folder: Path | None) -> None:
    """List the ready-made adapters for fuzz --adapter, or copy one into a folder.

    After copying, it prints the command that builds the adapter and the one that runs it.
    """
    if name is None:
        _list()
    elif name not in ADAPTERS:
        raise click.UsageError(f"no adapter {name!r}: name one of {', '.join(ADAPTERS)}")
    elif folder is None:
        raise click.UsageError(f"name a folder to copy {name} into")
    else:
        _copy(ADAPTERS[name], folder)
