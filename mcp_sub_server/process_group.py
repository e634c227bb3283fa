"""Ending a child process together with the processes that it has started.

Start the child with `start_new_session=True`, which makes it the leader of a process group.
Windows ignores that, and there a job object stands in for the group.
"""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress

if sys.platform != "win32":

    class ProcessGroup:
        def __init__(self, leader: asyncio.SubprocessTransport) -> None:
            self._id: int | None = leader.get_pid()

        def terminate(self) -> None:
            """Ask the processes to exit."""
            self._signal(signal.SIGTERM)

        def kill(self) -> None:
            self._signal(signal.SIGKILL)
            self._id = None  # later, it may belong to another process

        def _signal(self, number: int) -> None:
            # macOS says "not permitted" of a group that holds only zombies.
            with suppress(ProcessLookupError, PermissionError):
                if self._id is not None:
                    os.killpg(self._id, number)

else:
    _kernel32 = ctypes.WinDLL("kernel32")
    _SET_QUOTA_AND_TERMINATE = 0x0101

    class ProcessGroup:
        def __init__(self, leader: asyncio.SubprocessTransport) -> None:
            self._leader = leader
            self._job: int | None = _kernel32.CreateJobObjectW(None, None)
            process = _kernel32.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, leader.get_pid())
            _kernel32.AssignProcessToJobObject(self._job, process)
            _kernel32.CloseHandle(process)

        def terminate(self) -> None:
            """Windows has no way to ask."""
            self.kill()

        def kill(self) -> None:
            job, self._job = self._job, None
            if job is None:
                return
            if self._leader.get_returncode() is None:
                # For a child that the leader started before it was put in the job.
                with suppress(OSError, subprocess.TimeoutExpired):
                    tree = ["taskkill", "/F", "/T", "/PID", str(self._leader.get_pid())]
                    subprocess.run(tree, capture_output=True, timeout=10)
                with suppress(OSError):
                    self._leader.kill()
            _kernel32.TerminateJobObject(job, 1)
            _kernel32.CloseHandle(job)
