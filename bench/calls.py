"""Count the calls into the package that one resources/read makes: `python -m bench.calls`.

The count is what `sys.setprofile` reports, so it is the same on any machine. A coroutine counts
again each time that it resumes. To count another commit, copy bench/ into its checkout.
"""

import sys
from collections import Counter
from pathlib import Path
from types import FrameType
from typing import Any

import click

import mcp_sub_server
from bench import machine
from bench.clients import Legacy, Modern
from bench.link import connect
from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.cli import loop
from mcp_sub_server.server.scenarios.settings import RunSettings

_PACKAGE = Path(mcp_sub_server.__file__).parent


async def calls_in_a_read(era: type[Modern]) -> Counter[tuple[str, str]]:
    """File and function -> how often it was called."""
    calls: Counter[tuple[str, str]] = Counter()

    def count(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and (path := Path(frame.f_code.co_filename)).is_relative_to(_PACKAGE):
            calls[str(path.relative_to(_PACKAGE)), frame.f_code.co_qualname] += 1

    settings = ServerSettings(RunSettings(scenario="board"), port=0, log_level="silent")
    async with Server(settings) as server:
        client, link = era(server.port), await connect(server.port)
        await client.begin(link)
        await link.request(client.read())  # the first read compiles schemas
        # A read may end after its response is sent. Over many, each is counted whole.
        reads = 50
        sys.setprofile(count)
        try:
            for _ in range(reads):
                assert "result" in (await link.request(client.read())).json()
        finally:
            sys.setprofile(None)
        link.close()
    return +Counter({name: round(total / reads) for name, total in calls.items()})


async def table() -> str:
    rows = []
    for era in (Modern, Legacy):
        calls = await calls_in_a_read(era)
        rows.append([era.revision, str(calls.total()), str(len({file for file, _ in calls}))])
    return machine.table(["One read", "Calls into the package", "Files"], rows)


@click.command()
@click.option("--each", is_flag=True, help="List each function too.")
def main(each: bool) -> None:
    """Count the calls into the package that one read makes."""
    click.echo(loop.run(table()))
    for era in (Modern, Legacy) if each else ():
        click.echo(f"\n{era.revision}")
        for (file, function), count in loop.run(calls_in_a_read(era)).items():
            click.echo(f"{count:3} {file} {function}")


if __name__ == "__main__":
    main()
