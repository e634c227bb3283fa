"""Starts the Python programs that tests run most by forking, since imports are most of their cost.

While `installed`, `subprocess.Popen` (and so asyncio) hands the FAMILIES to fork servers. What
comes back is a real child of this process, with the streams, environment, folder and session that
were asked for. Signals, exit codes and `psutil` work as ever, so a test need not know.

A program starts in the ordinary way if a shell or another program starts it, if it needs anything
else of `Popen`, on any system but Linux, and under COLD_STARTS=1.
"""

import ctypes
import fnmatch
import inspect
import marshal
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from mcp_sub_server.cli.main import COMMANDS
from tests.support import fork_server
from tests.support.outside import PYTHON_SDK_1, ROOT


class Family(NamedTuple):
    """Programs that share a fork server, since they import much the same."""

    # The interpreter and its options.
    python: tuple[str, ...]
    # Patterns for the module that follows -m, or for the path of the script.
    programs: tuple[str, ...]
    imports: tuple[str, ...]
    search_path: Path = ROOT

    def has(self, words):
        start, rest = tuple(words[: len(self.python)]), words[len(self.python) :]
        names = rest[1:2] if rest[:1] == ["-m"] else rest[:1]
        return start == self.python and any(fnmatch.filter(names, each) for each in self.programs)


_ON_THE_SDK = (
    "*/sdk_*.py",
    "*/python_sdk_*.py",
    "*/python-sdk-?/adapter.py",
    "*/published/caller.py",
)
FAMILIES = (
    Family(
        (sys.executable,),
        ("mcp_sub_server", "mcp_sub_server.*", "*/mcp_sub_server/followers/reference*.py"),
        tuple(f"mcp_sub_server.cli.{name}" for name in ("main", *COMMANDS)),
    ),
    Family(
        (sys.executable, "-I", "-S"),
        ("*/tests/followers/plain.py",),
        ("plain_follower.main", "plain_follower.following", "plain_follower.calling", "subprocess"),
        ROOT / "tests" / "followers",
    ),
    Family((sys.executable,), _ON_THE_SDK, ("mcp", "uvicorn")),
    Family((str(PYTHON_SDK_1),), _ON_THE_SDK, ("mcp", "uvicorn")),
)

# Python or a library reads these as it starts, so each set of values has a fork server of its own.
_READ_AT_START = (b"PYTHON", b"LANG", b"LC_", b"TZ", b"SSL_", b"AIOHTTP_")
_PR_SET_CHILD_SUBREAPER = 36
_ANSWER_SECONDS = 100
# All that Popen does between making the pipes and knowing the child's id.
_execute_child = subprocess.Popen._execute_child
_PARAMETERS = list(inspect.signature(_execute_child).parameters)[1:]
_UNSUPPORTED = ("executable", "preexec_fn", "pass_fds", "shell", "gid", "gids", "uid")


class _ForkServer:
    def __init__(self, family, env):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(_ANSWER_SECONDS)
        with theirs:
            python = [*family.python, fork_server.__file__]
            self._process = subprocess.Popen(
                [*python, str(theirs.fileno()), family.search_path, *family.imports],
                # Python sets up sys.stdout and the others now, for what most runs will have.
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
                env=env,
                pass_fds=[theirs.fileno()],
            )
        if not self._socket.recv(16):
            raise RuntimeError(self._process.communicate()[1].decode())

    def fork(self, request, streams):
        """The id of a new child of this process."""
        with _adopting_orphans():
            socket.send_fds(self._socket, [request], streams)
            return int(self._socket.recv(16))

    def close(self):
        self._socket.close()
        with self._process:  # closes its pipes and waits for it
            self._process.kill()


@contextmanager
def _adopting_orphans():
    """Only for a moment: other orphans would stay as zombies, which tests take for survivors."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _family_for(asked, cwd, streams):
    """None if a fork would differ from what was asked for."""
    package = cwd / "mcp_sub_server"  # `python -m` prefers the one in the working folder
    if (
        any(asked[name] not in (None, False, ()) for name in _UNSUPPORTED)
        or (asked["umask"], asked["process_group"]) != (-1, -1)
        or not isinstance(asked["args"], list | tuple)
        or not cwd.is_dir()
        or (package.exists() and not cwd.samefile(ROOT))
        or any(map(os.isatty, streams))
    ):
        return None
    words = [os.fsdecode(word) for word in asked["args"]]
    return next((family for family in FAMILIES if family.has(words)), None)


@contextmanager
def installed():
    servers, lock = {}, threading.Lock()

    def execute_child(popen, *arguments):
        asked = dict(zip(_PARAMETERS, arguments, strict=True))
        cwd = Path(os.fsdecode(asked["cwd"] or ".")).absolute()
        given = asked["p2cread"], asked["c2pwrite"], asked["errwrite"]
        streams = [number if stream == -1 else stream for number, stream in enumerate(given)]
        if not (family := _family_for(asked, cwd, streams)):
            return _execute_child(popen, *arguments)

        variables = os.environ if asked["env"] is None else asked["env"]
        env = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        request = marshal.dumps(
            {
                "words": [os.fsencode(word) for word in asked["args"][len(family.python) :]],
                "env": env,
                "cwd": bytes(cwd),
                "start_new_session": asked["start_new_session"],
            }
        )
        if len(request) > fork_server.MAX_REQUEST_BYTES:
            return _execute_child(popen, *arguments)

        key = family, frozenset(pair for pair in env.items() if pair[0].startswith(_READ_AT_START))
        with lock:
            # Out of the table meanwhile: after an interrupted exchange, its answers would be stale.
            server = servers.pop(key, None)
            if not server:
                server = _ForkServer(family, env)
                stack.callback(server.close)
            popen.pid, popen._child_created = server.fork(request, streams), True
            servers[key] = server
        pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        return popen._close_pipe_fds(*(asked[name] for name in pipes))

    with ExitStack() as stack:
        if sys.platform == "linux" and not os.environ.get("COLD_STARTS"):
            stack.enter_context(mock.patch("subprocess.Popen._execute_child", execute_child))
        yield
