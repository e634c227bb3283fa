"""What `serve` prints as it stops: the probe's checklist, for each client of a review."""

import asyncio
from contextlib import suppress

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
            blocks += await _verdict(run)
        if run.settings.scenario != "review" or run.settings.case is not None:
            continue
        for assessment in assess_each(await run.store.records(0)):
            if len(blocks) == MAX_CLIENTS:
                return False
            blocks.append("\n".join(assessment.lines()))
            await asyncio.sleep(0)  # lets the time limit interrupt
    return True


async def _verdict(run: Run) -> list[str]:
    from mcp_sub_server.workloads.catalogue import judge_of  # most servers never need it

    verdict = judge_of(await run.store.records(0)).verdict()
    return [printable(f"[verdict] case={run.settings.case} {verdict.grade}: {verdict.reason}")]
