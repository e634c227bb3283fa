"""`mcp-sub-server probe`: does this client follow a subscription?"""

from pathlib import Path

import click
import orjson

from mcp_sub_server.app import open_runner
from mcp_sub_server.cli import outputs
from mcp_sub_server.cli.options import Seconds
from mcp_sub_server.drivers import process
from mcp_sub_server.probe.levels import assess
from mcp_sub_server.probe.trials import LINGER_SECONDS, Observation, probe_by_hand, probe_command
from mcp_sub_server.trace.records import dump
from mcp_sub_server.trace.redaction import redact_text, redact_value

FORMAT = {"format": "mcp-sub-server-probe", "version": 1}
COMMAND_TIMEOUT, BY_HAND_TIMEOUT = 30, 900
TIMEOUT = Seconds(0, 86_400, min_open=True)
INTERRUPTED = 130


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
@click.option("--trace", type=outputs.FILE, help="Add the trace to this file.")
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
    files = outputs.check({"--trace": trace}, uses=client)

    async def run() -> Observation:
        async with open_runner() as runner:
            if not client:
                seconds = timeout or BY_HAND_TIMEOUT
                return await probe_by_hand(runner, tell, tool=not no_tool, timeout=seconds)
            seconds = timeout or COMMAND_TIMEOUT
            # A client with a real model behind it may take its time to show the text.
            linger = seconds if require == 7 else LINGER_SECONDS
            return await probe_command(
                runner, client, tool=not no_tool, timeout=seconds, linger=linger
            )

    def tell(line: str) -> None:
        click.echo(line, err=as_json)

    try:
        observation = process.run_interruptibly(run())
    except process.StartError as error:
        raise click.UsageError(str(error)) from None
    if trace:
        files.add_to_trace(trace, dump(observation.run.id, observation.records))
    passed = _print_result(observation, require, by_hand=not client, as_json=as_json)
    outputs.raise_failures(files)
    if observation.interrupted:
        return INTERRUPTED
    return 0 if passed else 1


def _print_result(observation: Observation, require: int, *, by_hand: bool, as_json: bool) -> bool:
    """Returns whether the client passed."""
    result = assess(observation.records)
    passed = result.level >= require and not observation.interrupted
    if as_json:
        ending = observation.exit
        extra = {
            "required": require,
            "passed": passed,
            "exit": ending and {**ending._asdict(), "timed_out": observation.timed_out},
            "output": list(observation.tail),
            "partial": observation.interrupted,
        }
        click.echo(orjson.dumps(redact_value({**FORMAT, **result.to_json(), **extra})))
    else:
        *lines, level = result.lines()
        if not by_hand:
            lines.append(f"process: {observation.ending()}")
            lines += [] if passed else [f"  | {redact_text(line)}" for line in observation.tail]
        else:
            lines.insert(0, "")
        if observation.interrupted:
            level += " (partial: the probe was interrupted)"
        elif not passed:
            level += f" ({require} is required)"
        click.echo("\n".join([*lines, level]))
    return passed
