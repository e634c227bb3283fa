"""Running a command's coroutine, and hearing Ctrl-C and SIGTERM on every platform."""

import asyncio
import gc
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


def stop_request() -> asyncio.Event:
    """An event that Ctrl-C and SIGTERM set, instead of ending the process."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, stop.set)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    return stop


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
