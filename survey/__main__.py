"""The command behind scripts/survey-servers."""

import shutil
import subprocess
import sys
from dataclasses import replace

import click

from survey import page, record
from survey.questions import ask
from survey.servers import NEWEST, SERVERS, Server, build
from survey.wire import Answer


def answers_of(server: Server) -> dict[str, dict[str, Answer]]:
    """By set-up, then by question."""
    if server.version == NEWEST:
        shutil.rmtree(server.folder, ignore_errors=True)
    command = build(server)
    return {setup: ask(command, setup) for setup in server.setups}


@click.command()
@click.argument("names", nargs=-1)
@click.option("--newest", is_flag=True, help="Compare each SDK's newest release with its last pin.")
@click.option("--write", is_flag=True, help="Rewrite answers.json and docs/results/servers.md.")
def main(names: tuple[str, ...], newest: bool, write: bool) -> None:
    """Build the servers, ask them the questions, and report drift from answers.json.

    NAMES are SDKs or versions, such as go-sdk or "go-sdk 1.2.0"; the default is all. Exits 1 on
    drift, and 2 if a server could not be built or started.
    """
    if write and (names or newest):
        raise click.UsageError("--write records every pinned server: it takes no NAMES or --newest")
    offered = [*{server.sdk: server for server in SERVERS}.values()] if newest else SERVERS
    known = {name for server in offered for name in (server.sdk, server.name)}
    if unknown := set(names) - known:
        raise click.UsageError(f"{min(unknown)!r} is none of: {', '.join(sorted(known))}")

    recorded = record.load()
    answers: dict[tuple[str, str], dict[str, Answer]] = {}
    drifted = failed = False
    for pinned in offered:
        if names and not {pinned.sdk, pinned.name} & set(names):
            continue
        server = replace(pinned, version=NEWEST) if newest else pinned
        try:
            by_setup = answers_of(server)
        except (OSError, subprocess.SubprocessError) as error:
            click.echo(f"{server.name}: {error}\n{getattr(error, 'output', None) or ''}", err=True)
            failed = True
            continue
        for setup, seen in by_setup.items():
            answers[pinned.name, setup] = seen
            changes = list(record.drift(recorded, pinned.name, setup, seen))
            drifted |= bool(changes)
            for line in changes or [f"{len(seen)} answers, no drift"]:
                click.echo(f"{server.name}, {setup}: {line}")

    if failed:
        sys.exit(2)
    if write:
        record.save(recorded := record.grouped(answers))
        page.FILE.write_text(page.updated(recorded), "utf-8")
    elif drifted:
        sys.exit(1)


if __name__ == "__main__":
    main(prog_name="scripts/survey-servers")
