"""The long-lived processes of adapters, and which run uses which.

Starting a process costs more than most cases do, so runs share one. A shared process is pinged all
the time. If it crashes, stops answering or breaks the protocol, nothing shows which run was the
cause: it is ended, and each of its runs is done again alone. So is a run whose time is up, since
others may have slowed it. A process in which a run left something unfinished takes no more runs,
and ends with its last one. What a library keeps for each origin is not shared, since the runner
gives each run a port of its own.
"""

import asyncio
import itertools
import json
import re
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Protocol

from mcp_sub_server.drivers.process import Exit, Line, wait_until_set
from mcp_sub_server.drivers.script import Adapter
from mcp_sub_server.drivers.supervisor import OnLine, Watched, first_of
from mcp_sub_server.protocol.jsonrpc import Json, members
from mcp_sub_server.protocol.schema import show

# Whether a run's process may serve other runs meanwhile, may have served them before, or neither.
Isolation = Literal["shared", "alone", "fresh"]

PROTOCOL_VERSION = 1

_PING_EVERY_SECONDS = 0.1
_BLOCKED_SECONDS = 3.0
_MAX_IDLE_PROCESSES = 3
_OUTCOMES = {"result", "error", "unsupported"}
_LIKE_A_REPLY = re.compile(rb'\{\s*"id":\s*\d+,\s*"(result|error)"')


class Program(Watched, Protocol):
    """As much of a `Process` as an adapter needs. A test may put a task in its place."""

    def write(self, data: bytes) -> None: ...

    def renew_limits(self) -> None: ...


WatchProgram = Callable[[Program], Coroutine[Any, Any, object]]
# Runs an adapter until it exits or the watch returns, as `supervise` does.
Start = Callable[[OnLine, WatchProgram], Coroutine[Any, Any, Exit]]


class AdapterProcess:
    def __init__(self, start: Start) -> None:
        self.start = start
        self.hello: Json = {}
        self.is_ready = asyncio.Event()
        # How it broke the protocol, as a sentence about "the adapter".
        self.problem = ""
        self.is_shared = False
        self.is_retired = False
        self.runs: list[Adapter] = []
        self._ids = itertools.count(1)
        self._on_reply: dict[int, Callable[[Json, bytes], None]] = {}
        self._program: Program | None = None
        self._said_hello = asyncio.Event()
        self._must_stop = asyncio.Event()
        self._seconds_pinging = 0.0
        self._ping_sent_at: float | None = None
        self.life = asyncio.create_task(start(self._take_line, self._watch))

    @property
    def running(self) -> bool:
        return not self.life.done()

    @property
    def takes_runs(self) -> bool:
        has_exited = self._program is not None and not self._program.running
        return self.running and not (has_exited or self.is_retired or self._must_stop.is_set())

    def seconds_busy(self) -> float:
        """A shared process computes for other runs too. Only its delay in answering counts."""
        if self.is_shared and self.hello:
            now = time.monotonic()
            return self._seconds_pinging + now - (self._ping_sent_at or now)
        return self._program.seconds_busy() if self._program else 0

    def stop(self) -> None:
        self._must_stop.set()

    def begin(self, run: Adapter) -> None:
        self.runs.append(run)
        if self._program:
            self._program.renew_limits()

    def new_id(self) -> int:
        return next(self._ids)

    def send(self, command: Json, on_reply: Callable[[Json, bytes], None]) -> bytes:
        assert self._program
        self._on_reply[command["id"]] = on_reply
        line = json.dumps(command).encode()
        self._program.write(line + b"\n")
        return line

    async def _answers_ping(self) -> bool:
        """Any reply will do. To an adapter, `ping` is just an operation that it lacks."""
        answered = asyncio.Event()
        self.send({"id": self.new_id(), "client": "", "op": "ping"}, lambda *_: answered.set())
        return await wait_until_set(answered, _BLOCKED_SECONDS)

    async def _watch(self, program: Program) -> None:
        self._program = program
        await first_of(self._must_stop.wait(), self._until_blocked())
        self.stop()

    async def _until_blocked(self) -> None:
        await self._said_hello.wait()
        self.is_ready.set()
        while True:
            await asyncio.sleep(_PING_EVERY_SECONDS)
            if self.is_shared and self.runs:
                self._ping_sent_at = time.monotonic()
                if not await self._answers_ping() and self.is_shared:
                    return
                self._seconds_pinging += time.monotonic() - self._ping_sent_at
                self._ping_sent_at = None

    def _take_line(self, line: Line) -> None:
        value = self._parsed(line.data) if line.stream == "stdout" else {}
        if "adapter" in value and not self.hello:
            self._take_hello(value)
        elif isinstance(value.get("event"), str) and isinstance(value.get("client"), str):
            for run in self.runs:
                if value["client"] in run.clients:
                    run.take_event(value, line.data)
        elif _is_reply(value):
            self._take_reply(value, line.data)
        elif len(self.runs) == 1:  # nothing says which of several runs a log line belongs to
            # As stderr, since only the script's own lines are evidence.
            self.runs[0].on_line(Line("stderr", line.data))

    def _parsed(self, line: bytes) -> Json:
        try:
            # Unlike orjson, this keeps large integers, and the lone surrogates of a damaged text.
            return members(json.loads(line))
        except (ValueError, RecursionError) as error:
            # Stopping the process may cut off the line that it is writing.
            if _LIKE_A_REPLY.match(line) and not self._must_stop.is_set():
                self._refuse(f"wrote a reply that cannot be read as JSON in UTF-8: {error}")
            return {}

    def _take_hello(self, hello: Json) -> None:
        if hello["adapter"] != PROTOCOL_VERSION:
            self._refuse(f'has "adapter": {show(hello["adapter"])} in its hello, and not 1')
            return
        self.hello = hello
        self._said_hello.set()

    def _take_reply(self, reply: Json, line: bytes) -> None:
        reply_id = reply["id"]
        if type(reply_id) is not int or reply_id not in self._on_reply:
            self._refuse(f"replied with the id {show(reply_id)}, which no waiting command has")
        elif not _OUTCOMES & reply.keys():
            self._refuse('wrote a reply with none of "result", "error" and "unsupported"')
        else:
            self._on_reply.pop(reply_id)(reply, line)

    def _refuse(self, problem: str) -> None:
        self.problem = self.problem or f"the adapter {problem}"
        self.stop()


def _is_reply(value: dict[str, Any]) -> bool:
    """A library may log JSON to stdout, and that may be a JSON-RPC response."""
    if "id" not in value or "jsonrpc" in value:
        return False
    return bool(_OUTCOMES & value.keys()) or value.keys() <= {"id", "client"}


class AdapterPool:
    def __init__(self) -> None:
        self._processes: list[AdapterProcess] = []

    async def close(self) -> None:
        for process in self._processes:
            process.stop()
        await asyncio.gather(*(each.life for each in self._processes), return_exceptions=True)

    @contextmanager
    def process_for(self, start: Start, isolation: Isolation) -> Iterator[AdapterProcess]:
        usable = [each for each in self._processes if each.start == start and each.takes_runs]
        shared = [each for each in usable if each.is_shared and each.runs]
        idle = [each for each in usable if not each.runs]
        fitting = {"shared": shared + idle, "alone": idle, "fresh": []}[isolation]
        process = fitting[0] if fitting else self._start(start)
        process.is_shared = isolation == "shared"
        try:
            yield process
        finally:
            self._stop_needless()

    def _start(self, start: Start) -> AdapterProcess:
        process = AdapterProcess(start)
        self._processes.append(process)
        process.life.add_done_callback(lambda _: self._forget(process))
        return process

    def _forget(self, process: AdapterProcess) -> None:
        self._processes.remove(process)
        if not process.life.cancelled():
            process.life.exception()  # a run raises it. If that was cancelled, asyncio would log it

    def _stop_needless(self) -> None:
        idle = [each for each in self._processes if not each.runs]
        kept = [each for each in idle if each.takes_runs][-_MAX_IDLE_PROCESSES:]
        for process in idle:
            if process not in kept:
                process.stop()
