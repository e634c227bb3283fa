"""A client under test as a child process: start it, read its output within limits, and end it.

async with start(with_url(command, url), on_line) as client:
    ending = await client.wait()
"""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

from mcp_sub_server.process_group import ProcessGroup
from mcp_sub_server.protocol.transports import LineSplitter

T = TypeVar("T")

# How long a client has to obey a request to end, and its pipes to close once it has.
GRACE_SECONDS = 1.0


class StartError(Exception):
    """The command could not be started. The message says why."""


@dataclass(frozen=True, slots=True)
class Limits:
    """A longer line is dropped. A client that prints more than the totals is ended."""

    line_bytes: int = 32 * 2**20
    total_bytes: int = 128 * 2**20
    total_lines: int = 50_000


class Line(NamedTuple):
    # "model" is what an agent gave its model.
    stream: Literal["stdout", "stderr", "model"]
    # Without its LF or CRLF. Empty if the line was too long.
    data: bytes


class Exit(NamedTuple):
    # Negative for a signal, on POSIX.
    code: int
    # Why we ended it. None if it exited by itself.
    ended: Literal["stopped", "flooded"] | None = None


def with_url(command: Sequence[str], url: str) -> list[str]:
    """The command with `url` in place of each `{url}`, or else as its last argument."""
    if any("{url}" in word for word in command):
        return [word.replace("{url}", url) for word in command]
    return [*command, url]


class Child(asyncio.SubprocessProtocol):
    """A running program. asyncio's own `wait` would hang while a grandchild holds a pipe."""

    _transport: asyncio.SubprocessTransport
    _group: ProcessGroup

    def __init__(self) -> None:
        self._open_outputs = {1, 2}
        self._ended: Literal["stopped", "flooded"] | None = None
        self._exited = asyncio.Event()
        self._drained = asyncio.Event()

    @property
    def running(self) -> bool:
        return not self._exited.is_set()

    @property
    def pid(self) -> int:
        return self._transport.get_pid()

    def seconds_busy(self) -> float:
        return _seconds_busy(self.pid)

    async def wait(self) -> Exit:
        """Wait until the client has exited and its last line is delivered. Safe to cancel."""
        await self._exited.wait()
        # Children that it left behind would keep the pipes open.
        self._group.kill()
        await wait_until_set(self._drained, GRACE_SECONDS)
        for fd in sorted(self._open_outputs):
            self.pipe_connection_lost(fd, None)
        code = self._transport.get_returncode()
        assert code is not None
        return Exit(code, self._ended)

    async def stop(self) -> Exit:
        """End the client and its children: with SIGTERM where there is one, then by force."""
        if self.running:
            self._ended = self._ended or "stopped"
            self._group.terminate()
            await wait_until_set(self._exited, GRACE_SECONDS)
            self._group.kill()
        return await self.wait()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._group = ProcessGroup(transport)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open_outputs.discard(fd)
        if not self._open_outputs:
            self._drained.set()

    def process_exited(self) -> None:
        self._exited.set()


class Process(Child):
    """A client under test, whose output is read line by line."""

    def __init__(self, on_line: Callable[[Line], None], limits: Limits) -> None:
        super().__init__()
        self._on_line = on_line
        self._limits = limits
        self._splitters = {fd: LineSplitter(limits.line_bytes) for fd in (1, 2)}
        self._mid_line = {1: False, 2: False}
        self._bytes = self._lines = 0

    @property
    def stdin(self) -> asyncio.WriteTransport:
        """It must be a pipe."""
        return cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def write(self, data: bytes) -> None:
        """Nothing is written once its stdin has closed."""
        if not self.stdin.is_closing():
            self.stdin.write(data)

    def renew_limits(self) -> None:
        """For a program that begins a new job: what it has printed so far no longer counts."""
        self._bytes = self._lines = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self._ended == "flooded" or fd not in self._open_outputs:
            return
        self._bytes += len(data)
        self._mid_line[fd] = not data.endswith(b"\n")
        lines = self._splitters[fd].feed(data)
        for line in lines[: self._limits.total_lines - self._lines]:
            text = (line or b"").removesuffix(b"\r")
            self._on_line(Line("stdout" if fd == 1 else "stderr", text))
        self._lines += len(lines)
        if self._bytes > self._limits.total_bytes or self._lines > self._limits.total_lines:
            self._ended = "flooded"
            self.kill()

    def kill(self) -> None:
        self._group.kill()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if self._mid_line.get(fd):
            self.pipe_data_received(fd, b"\n")
        super().pipe_connection_lost(fd, exc)


def _seconds_busy(pid: int) -> float:
    """How long a process and its children have run or waited for a core. Only on Linux."""
    total = 0.0
    # Without pathlib, which is slow: this runs several times in each case.
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                total += sum(_numbers_in(f"/proc/{pid}/task/{thread}/schedstat")[:2]) / 1e9
                total += sum(map(_seconds_busy, _numbers_in(f"/proc/{pid}/task/{thread}/children")))
    return total


def _numbers_in(path: str) -> list[int]:
    with open(path, "rb", buffering=0) as file:
        return list(map(int, file.read().split()))


async def wait_until_set(event: asyncio.Event, seconds: float) -> bool:
    """Returns whether it was set in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


@asynccontextmanager
async def start(
    command: Sequence[str],
    on_line: Callable[[Line], None],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    limits: Limits = Limits(),
    has_input: bool = False,
) -> AsyncIterator[Process]:
    """Run `command`, by default with no stdin. However the block is left, the client is ended.

    `command` is a list of words, or else one string for the system's shell.
    `env` is its whole environment. By default that is ours, with Python's buffering turned off:
    what a client has printed must not die with it.
    """
    if env is None:
        env = {**os.environ, "PYTHONUNBUFFERED": "1"}
    process = Process(on_line, limits)
    async with spawn(
        process, command, env, cwd, subprocess.PIPE if has_input else subprocess.DEVNULL
    ):
        yield process


@asynccontextmanager
async def spawn(
    process: Child,
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: Path | None = None,
    stdin: int = subprocess.DEVNULL,
) -> AsyncIterator[None]:
    """Run `command` as `process`. However the block is left, it and its children are ended."""
    starting = asyncio.ensure_future(_execute(process, command, env, cwd, stdin))
    try:
        # Shielded, or a cancellation here would end the client but not its children.
        await asyncio.shield(starting)
        yield
    finally:
        if not starting.done():
            await asyncio.wait([starting])
        if not starting.cancelled() and not starting.exception():
            try:
                await process.stop()
            finally:
                process._group.kill()
                process._transport.close()


async def _execute(
    process: Child, command: Sequence[str], env: Mapping[str, str], cwd: Path | None, stdin: int
) -> None:
    if not command or not command[0]:
        raise StartError("the command is empty")
    loop = asyncio.get_running_loop()
    run: Callable[..., Awaitable[object]]
    if isinstance(command, str):
        run, name, program, arguments = loop.subprocess_shell, command, command, []
    else:
        run, (name, *arguments) = loop.subprocess_exec, command
        # Windows would not find `npx` by itself, since that is npx.cmd.
        program = shutil.which(name, path=env.get("PATH")) or name
    try:
        await run(
            lambda: process,
            program,
            *arguments,
            stdin=stdin,
            env=dict(env),
            cwd=cwd,
            # Its own process group, to be ended as one. Windows ignores this.
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        if isinstance(error, FileNotFoundError):
            if cwd and not cwd.is_dir():
                reason = f"there is no folder {cwd}"
            elif os.path.isfile(program):
                reason = "the interpreter named in its first line was not found"
            elif " " in name:
                reason = "no such program (give the command as separate words, without quotes)"
            else:
                reason = "no such program"
        raise StartError(f"cannot start {name!r}: {reason}") from None


def run_interruptibly(main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, with SIGTERM and SIGHUP taken as Ctrl-C, so that no client outlives us."""

    async def guarded() -> T:
        task = asyncio.current_task()
        assert task
        if sys.platform != "win32":
            for number in (signal.SIGTERM, signal.SIGHUP):
                # Under nohup, SIGHUP stays ignored.
                if signal.getsignal(number) == signal.SIG_DFL:
                    asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await main

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
