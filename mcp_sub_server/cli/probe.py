"""`mcp-sub-server probe`: does this client follow a subscription?"""

from pathlib import Path

import click

from mcp_sub_server.cli.options import Seconds

FORMAT = {"format": "mcp-sub-server-probe", "version": 1}
COMMAND_TIMEOUT, BY_HAND_TIMEOUT = 30, 900
TIMEOUT = Seconds(0, 86_400, min_open=True)


def write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise click.UsageError(f"cannot write {path}: {error.strerror}") from None


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("client", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.option(
    "--require",
    type=click.IntRange(0, 7),
    default=6,
    show_default=True,
    metavar="LEVEL",
    help="Exit 1 below this level.",
)
@click.option(
    "--timeout",
    type=TIMEOUT,
    help=f"Stop the client after this long.  [default: {COMMAND_TIMEOUT}; by hand "
    f"{BY_HAND_TIMEOUT}]",
)
@click.option("--no-tool", is_flag=True, help="Serve the resource alone, with no tools.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@click.option(
    "--trace", type=click.Path(dir_okay=False, path_type=Path), help="Save the trace in this file."
)
def command(
    client: tuple[str, ...],
    require: int,
    timeout: float | None,
    no_tool: bool,
    as_json: bool,
    trace: Path | None,
) -> int:
    """Find out how far a client follows a subscription.

    COMMAND gets the server's URL in place of {url}, or else as its last argument. With no
    command, the URL is printed for you to connect a client by hand.

    \b
    Levels: 0 no connection   1 connected            2 listed    3 read version 1
            4 subscribed      5 was sent the update  6 read version 2 after it
            7 showed the new text
    """
    if require == 7 and not client:
        raise click.UsageError("level 7 needs a command, since its output is the evidence")
    if trace:
        write(trace, b"")

    import orjson

    from mcp_sub_server.analysis.levels import assess
    from mcp_sub_server.app import Server, ServerSettings
    from mcp_sub_server.drivers import process
    from mcp_sub_server.probe import runner as probe
    from mcp_sub_server.probe.observation import Observation
    from mcp_sub_server.trace.records import dump

    async def run() -> Observation:
        async with Server(ServerSettings(port=0, log_level="silent")) as server:
            if not client:
                seconds = timeout or BY_HAND_TIMEOUT
                return await probe.by_hand(server, tell, tool=not no_tool, timeout=seconds)
            seconds = timeout or COMMAND_TIMEOUT
            # A client with a real model behind it may take its time to show the text.
            linger = seconds if require == 7 else probe.LINGER_SECONDS
            return await probe.probe(
                server, client, tool=not no_tool, timeout=seconds, linger=linger
            )

    def tell(line: str) -> None:
        click.echo(line, err=as_json)

    try:
        seen = process.run_interruptibly(run())
    except process.StartError as error:
        raise click.UsageError(str(error)) from None
    result = assess(seen.records)
    passed = result.level >= require
    if as_json:
        ending = seen.exit and {**seen.exit._asdict(), "timed_out": seen.timed_out}
        extra = {"required": require, "passed": passed, "exit": ending, "output": list(seen.tail)}
        click.echo(orjson.dumps({**FORMAT, **result.to_json(), **extra}))
    else:
        *lines, level = result.lines()
        if client:
            lines.append(f"process: {probe.ending(seen)}")
            lines += [] if passed else [f"  | {line}" for line in seen.tail]
        else:
            lines.insert(0, "")
        click.echo("\n".join([*lines, level if passed else f"{level} ({require} is required)"]))
    if trace:
        write(trace, dump(seen.run.id, seen.records))
    return 0 if passed else 1
