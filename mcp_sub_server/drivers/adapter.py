"""Runs a workload's script against an adapter: a long-lived program that does what it is told.

To a judge the run looks like a caller's. The script's lines are the output, and what it returns is
the exit code, unless the process ends first. `script.py` is what the script sees, and
`adapter_pool.py` keeps the processes.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from mcp_sub_server.drivers.adapter_pool import AdapterProcess, WatchProgram
from mcp_sub_server.drivers.driver import Target, Task
from mcp_sub_server.drivers.process import GRACE_SECONDS, Exit, Limits, Line, StartError
from mcp_sub_server.drivers.script import Adapter, LibraryError, Script, Unsupported
from mcp_sub_server.drivers.supervisor import Launch, OnLine, Watch, first_of, supervise
from mcp_sub_server.grading.verdict import GAVE_UP
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

_HELLO = '{"adapter": 1, "library": ..., "version": ..., "runtime": ...}'
_HELLO_MEMBERS = ("library", "version", "runtime")
_MAX_NAME_LENGTH = 100
# Since the latest run began. An adapter passes on each notification of a flood.
_LIMITS = Limits(total_bytes=512 * 2**20, total_lines=500_000)


class Disturbed(Exception):
    """A run in a shared process did not end. Others may be the cause, so it must be done alone."""

    # Its trace so far, which the runner adds.
    records: Sequence[Record] = ()


@dataclass(frozen=True, slots=True)
class AdapterDriver:
    command: Sequence[str]

    name: ClassVar[str] = "adapter"
    extra_start_seconds: ClassVar[float] = 0

    @property
    def words(self) -> list[str]:
        return ["--adapter", "--", *self.command]

    def problem(self, transport: str, task: Task) -> str | None:
        return None if task.script else f"an adapter cannot run the {task.name} workload"

    async def start(self, on_line: OnLine, watch: WatchProgram) -> Exit:
        launch = Launch(list(self.command), has_input=True, limits=_LIMITS)
        return await supervise(launch, on_line, watch)

    async def run(self, target: Target, on_line: OnLine, watch: Watch) -> Exit:
        """Raises `Disturbed`."""
        trial, script, last_line = target.trial, target.task.script, b""
        assert trial and script

        def on_output(line: Line) -> None:
            nonlocal last_line
            last_line = line.data.strip() or last_line
            on_line(line)

        with trial.adapters.process_for(self.start, trial.isolation) as process:
            where = (target.transport, target.address)
            adapter = Adapter(process, trial.case, trial.run, *where, on_output)
            process.begin(adapter)
            is_clean = False
            try:
                code = await _play(script, adapter, process, watch)
                if not process.hello:
                    raise StartError(await _why_no_hello(process, last_line))
                ending = await _ending(code, adapter, process)
                is_clean = code is not None and await _tidy_up(adapter)
                return ending
            finally:
                process.is_retired |= not is_clean
                process.runs.remove(adapter)


async def _play(
    script: Script, adapter: Adapter, process: AdapterProcess, watch: Watch
) -> int | None:
    """The script's exit code. None if the process ended first, or the time was up."""
    code, recorder = None, adapter.run.recorder

    async def play() -> None:
        nonlocal code
        await process.is_ready.wait()
        hello = {name: str(process.hello.get(name, "")) for name in _HELLO_MEMBERS}
        hello = {name: printable(text[:_MAX_NAME_LENGTH]) for name, text in hello.items()}
        recorder.event("adapter/hello", **hello, shared=process.is_shared)
        adapter.report(**hello)  # as a caller may
        try:
            code = await script(adapter)
        except LibraryError as error:
            said = " ".join(f"error: {error}".splitlines())
            adapter.on_line(Line("stderr", said.encode(errors="replace")))
            code = GAVE_UP
        except Unsupported as lacking:
            reason = f"the adapter does not support {lacking}"
            recorder.event("adapter/problem", reason=reason, unsupported=True)
            code = GAVE_UP

    await first_of(play(), asyncio.wait([process.life]), watch(process))
    return code


async def _ending(code: int | None, adapter: Adapter, process: AdapterProcess) -> Exit:
    if code is not None and not process.problem:
        return Exit(code)
    if process.is_shared:
        raise Disturbed
    process.stop()
    ending = await asyncio.shield(process.life)
    if process.problem:
        adapter.run.recorder.event("adapter/problem", reason=process.problem)
    elif ending.ended and adapter.pending:
        oldest = next(iter(adapter.pending.values()))
        adapter.run.recorder.event("adapter/unanswered", command=oldest.id, op=oldest.sent["op"])
    return ending


async def _tidy_up(adapter: Adapter) -> bool:
    """Closes what the script left open. Returns whether nothing is still going on."""
    for client in adapter.clients.values():
        if client.is_open:
            client.close()
    with suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            for command in list(adapter.pending.values()):
                await command.replied.wait()
    return not adapter.pending


async def _why_no_hello(process: AdapterProcess, last_line: bytes) -> str:
    process.stop()
    ending = await asyncio.shield(process.life)
    how = "its time was up" if ending.ended else f"it exited with {ending.code}"
    said = printable(last_line[:300].decode(errors="replace"))
    return process.problem or (
        f"the adapter wrote no hello before {how}{f' (its last line: {said})' if said else ''}."
        f" It must first write and flush the line {_HELLO} on stdout"
    )
