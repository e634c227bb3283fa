"""A client that is a Python function in this process. It keeps the contract of a command.

    def client(url, show):    # or async def
        show(text="...")      # in place of printing a line of JSON
        return 3              # in place of the exit code; None is 0

An exception counts as a crash, as it would in a program. The function gets a thread of its own,
and an async one an event loop there, so a client that blocks cannot stop the server or its clock.
When its time is up, an async function is cancelled. A thread cannot be ended, so any other function
is left behind, and ends at its next `show`.
"""

import asyncio
import inspect
import json
import os
import threading
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from mcp_sub_server.drivers.driver import Driver, Target, Task
from mcp_sub_server.drivers.process import GRACE_SECONDS, Exit, Limits, Process, wait_until_set
from mcp_sub_server.drivers.supervisor import OnLine, Watch, first_of
from mcp_sub_server.grading.verdict import GAVE_UP

ClientFunction = Callable[[str, Callable[..., None]], Awaitable[int | None] | int | None]

_STDOUT, _STDERR = 1, 2
_CRASHED = 1


@dataclass(frozen=True, slots=True)
class FunctionDriver(Driver):
    function: ClientFunction
    # To raise one of these is to give up with a message, and not to crash.
    library_errors: tuple[type[Exception], ...] = ()

    def problem(self, transport: str, task: Task) -> str | None:
        return f"the {task.name} workload needs an adapter" if task.needs_adapter else None

    async def run(self, target: Target, on_line: OnLine, watch: Watch) -> Exit:
        call = _Call(self, target.address, on_line)
        try:
            await first_of(call.wait(), watch(call))
        finally:
            ending = await call.stop()
        return ending


class _Call(Process):
    """A thread in the place of a child process. Its lines have the same limits."""

    def __init__(self, driver: FunctionDriver, address: str, on_line: OnLine) -> None:
        super().__init__(on_line, Limits())
        self._loop = asyncio.get_running_loop()
        self._code = _CRASHED
        self._cancel: Callable[[], object] = lambda: None
        threading.Thread(target=self._main, args=(driver, address), daemon=True).start()

    @property
    def pid(self) -> int:
        return os.getpid()

    async def wait(self) -> Exit:
        await self._exited.wait()
        return Exit(self._code, self._ended)

    async def stop(self) -> Exit:
        if self.running:
            self._ended = self._ended or "stopped"
            self.kill()
            await wait_until_set(self._exited, GRACE_SECONDS)
        self._open_outputs.clear()
        return Exit(self._code, self._ended)

    def kill(self) -> None:
        with suppress(RuntimeError):  # its event loop has closed
            self._cancel()

    # On the function's thread

    def _main(self, driver: FunctionDriver, address: str) -> None:
        code: object = _CRASHED
        try:
            code = driver.function(address, self._show)
            if inspect.isawaitable(code):
                code = asyncio.run(self._cancellable(code))
        except SystemExit as leaving:
            code = leaving.code
        except driver.library_errors as error:
            code = GAVE_UP
            self._write(_STDERR, f"{type(error).__name__}: {error}\n")
        except BaseException:
            code = _CRASHED
            if not self._ended:
                self._write(_STDERR, traceback.format_exc())
        if not isinstance(code, int | None):
            self._write(_STDERR, f"TypeError: the function returned {code!r}, not an exit code\n")
            code = _CRASHED
        self._code = code or 0
        self._tell(self.process_exited)

    async def _cancellable(self, work: Awaitable[int | None]) -> int | None:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        self._cancel = lambda: loop.call_soon_threadsafe(task.cancel)
        if self._ended:
            task.cancel()
        return await task

    def _show(self, **members: object) -> None:
        if self._ended:
            raise asyncio.CancelledError  # which `except Exception` does not catch
        self._write(_STDOUT, json.dumps(members, default=str) + "\n")

    def _write(self, fd: int, text: str) -> None:
        self._tell(lambda: self.pipe_data_received(fd, text.encode(errors="replace")))

    def _tell(self, news: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the runner has left it behind
            self._loop.call_soon_threadsafe(news)
