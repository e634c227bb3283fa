"""Ending a child process together with the processes that it has started.

Start the child with `start_new_session=True`, which makes it the leader of a process group.
Windows ignores that, and there a job object stands in for the group.

The group also ends if we are killed. On POSIX a watchdog shell reads a pipe that only we hold open,
and kills the group when the pipe closes. Windows does the same for a job whose last handle closes.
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
            self._watchdog: subprocess.Popen[bytes] | None = None
            with suppress(OSError):  # a system with no shell can still run the child
                self._watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", f"read line; kill -s KILL -- -{self._id}"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # it must survive a SIGKILL to our own group
                )

        def send_signal(self, number: int) -> bool:
            """Returns whether any process was there to get it."""
            # macOS says "not permitted" of a group that holds only zombies.
            with suppress(ProcessLookupError, PermissionError):
                if self._id is not None:
                    os.killpg(self._id, number)
                    return True
            return False

        def terminate(self) -> None:
            """Ask the processes to exit."""
            self.send_signal(signal.SIGTERM)

        def kill(self) -> None:
            self.send_signal(signal.SIGKILL)
            self.release()

        def release(self) -> None:
            """Let the processes that are left run on, even after we exit."""
            self._id = None  # the system may give this number to another group
            if self._watchdog:
                with self._watchdog:  # closes its pipe and waits for it
                    self._watchdog.kill()

else:
    _kernel32 = ctypes.WinDLL("kernel32")
    _SET_QUOTA_AND_TERMINATE = 0x0101
    _EXTENDED_LIMIT_INFORMATION, _KILL_ON_JOB_CLOSE = 9, 0x2000

    def _set_limit_flags(job: int | None, flags: int) -> None:
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION has 144 bytes, or 112 in a 32-bit process.
        limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()
        limits[4] = flags
        size = ctypes.sizeof(limits)
        _kernel32.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, limits, size)

    class ProcessGroup:
        def __init__(self, leader: asyncio.SubprocessTransport) -> None:
            self._leader = leader
            self._job: int | None = _kernel32.CreateJobObjectW(None, None)
            _set_limit_flags(self._job, _KILL_ON_JOB_CLOSE)
            process = _kernel32.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, leader.get_pid())
            _kernel32.AssignProcessToJobObject(self._job, process)
            _kernel32.CloseHandle(process)

        def send_signal(self, number: int) -> bool:
            """Windows has no signals to send."""
            return False

        def terminate(self) -> None:
            """Windows cannot ask a process to exit, so this kills."""
            self.kill()

        def kill(self) -> None:
            if self._job is None:
                return
            if self._leader.get_returncode() is None:
                # For a child that the leader started before it was put in the job.
                with suppress(OSError, subprocess.TimeoutExpired):
                    tree = ["taskkill", "/F", "/T", "/PID", str(self._leader.get_pid())]
                    subprocess.run(tree, capture_output=True, timeout=10)
                with suppress(OSError):
                    self._leader.kill()
            _kernel32.TerminateJobObject(self._job, 1)
            self.release()

        def release(self) -> None:
            job, self._job = self._job, None
            if job is not None:
                _set_limit_flags(job, 0)
                _kernel32.CloseHandle(job)
