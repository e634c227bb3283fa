"""Ending a child process together with the processes that it has started.

Start the child with `start_new_session=True`, which makes it the leader of a process group.
Windows ignores that, and there the process tree stands in for the group.
"""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress


class ProcessGroup:
    def __init__(self, leader: asyncio.SubprocessTransport) -> None:
        self._leader = leader
        self._killed = False

    def terminate(self) -> None:
        """Ask the processes to exit. Windows has no way to ask, so there they are killed."""
        if sys.platform == "win32":
            self.kill()
        elif not self._killed:
            self._signal(signal.SIGTERM)

    def kill(self) -> None:
        # Once only: later, the id may belong to another process.
        if self._killed:
            return
        self._killed = True
        if sys.platform != "win32":
            self._signal(signal.SIGKILL)
        elif self._leader.get_returncode() is None:
            with suppress(OSError, subprocess.TimeoutExpired):
                tree = ["taskkill", "/F", "/T", "/PID", str(self._leader.get_pid())]
                subprocess.run(tree, capture_output=True, timeout=10)
            with suppress(OSError):
                self._leader.kill()

    def _signal(self, number: int) -> None:
        # macOS says "not permitted" of a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.get_pid(), number)
