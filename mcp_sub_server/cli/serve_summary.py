"""What `serve` prints as it stops: for each client, its verdict or the probe's checklist."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from mcp_sub_server.app import Server
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import StoreUnavailable
from mcp_sub_server.trace.log import printable

MAX_CLIENTS = 50
# Stopping must stay quick, however much was served.
MAX_SECONDS = 0.4


async def print_summary(server: Server) -> None:
    blocks: list[str] = []
    whole = False
    with suppress(TimeoutError, StoreUnavailable):
        async with asyncio.timeout(MAX_SECONDS):
            whole = await _gather(server, blocks)
    if blocks and not whole:
        blocks.append("Older clients are left out of this summary.")
    for block in reversed(blocks):
        server.log.print(f"\n{block}")


async def _gather(server: Server, blocks: list[str]) -> bool:
    from mcp_sub_server.probe.levels import assess_each  # late, to spare start-up

    for run in reversed(server.runs.local):
        if run.settings.case is not None:
            found = await _verdicts(run)
        elif run.settings.scenario == "review":
            found = ("\n".join(each.lines()) for each in assess_each(await run.store.records(0)))
        else:
            continue
        for block in found:
            if len(blocks) == MAX_CLIENTS:
                return False
            blocks.append(block)
            await asyncio.sleep(0)  # lets the time limit interrupt
    return True


async def _verdicts(run: Run) -> Iterator[str]:
    """One line for each client, the newest first."""
    from mcp_sub_server.workloads.unwatched import earlier_clients, verdict_on  # rarely needed

    records = await run.store.records(0)
    verdicts = map(verdict_on, chain([records], earlier_clients(records)))
    case = run.settings.case
    return (printable(f"[verdict] case={case} {each.grade}: {each.reason}") for each in verdicts)
