"""Running a command's coroutine, and hearing Ctrl-C and SIGTERM on every platform."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    try:
        from uvloop import new_event_loop
    except ImportError:  # it does not install on Windows
        return asyncio.run(work)
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(work)


def stop_request(*, on_hangup: bool = False) -> asyncio.Event:
    """An event that Ctrl-C and SIGTERM set, instead of ending the process."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, SIGHUP stays ignored.
    if on_hangup and sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        numbers.append(signal.SIGHUP)
    for number in numbers:
        try:
            loop.add_signal_handler(number, stop.set)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    return stop


def fill_closed_streams() -> None:
    """If a launcher has closed stdin or stdout, a socket must not come to have its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def collect_less_often() -> None:
    """A few dozen requests at work are enough to set off the collector, which finds nothing."""
    gc.freeze()
    gc.set_threshold(5000)


def allow_many_connections() -> None:
    """The usual soft limit on descriptors, 256 or 1024, is far below our limit on streams."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (65_536, hard, 10_240):  # macOS refuses more than it says it allows
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
                return
