"""A client that does not really follow passes nothing, and is ended with its children."""

import asyncio
import socket
import sys

import pytest

from mcp_sub_server.app import open_runner
from mcp_sub_server.drivers.driver import CommandDriver
from mcp_sub_server.runner.campaign import Campaign, together
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE, Subject
from mcp_sub_server.runner.suite_run import SuiteRun
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS
from tests.grading.trials import PLAIN, PYTHON

FOLLOW = f"""
import os, sys, time
sys.path.insert(0, os.path.dirname({PLAIN[-1]!r}))
from plain_follower.following import Follower
from plain_follower.main import main
from plain_follower.output import Output
"""
POLL = """
def poll(self):
    while True:
        time.sleep({seconds})
        self._read(*self._uris)
Follower._follow = poll
main(sys.argv[-1:])
"""
# Neither heeds SIGTERM. The connection to the test lasts for as long as either of them does.
WITH_A_CHILD = """
import signal, socket, subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
alive = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
subprocess.Popen([sys.executable, "-IS", "-c", "import time; time.sleep(100)"], stdin=alive)
"""
FINAL_LINE = r'{"uri": "test://review/status", "text": "status: reviewed\nversion: 3\n"}'
POLLS = "the client reads without being told to"

# The program, and the start of what is said of it.
CLIENTS = {
    "does nothing": ("", "the client never connected; it exited with 0"),
    "prints only the final line": (f"print({FINAL_LINE!r})", "the client never connected"),
    "polls fast": (POLL.format(seconds=0.15), POLLS),
    "polls each second": (POLL.format(seconds=1), POLLS),
    "polls more slowly than the first update comes": (POLL.format(seconds=1.7), POLLS),
    "polls without a pause": (POLL.format(seconds=0), "the client stormed: the same resources/"),
    "polls and does not subscribe": (
        "Follower._open_stream = lambda _: None" + POLL.format(seconds=0.5),
        "the client never subscribed to the resource; nothing within 5 s",
    ),
    "only uses tools": (
        "main(['--workload', 'tools', sys.argv[-1]])",
        "the client never subscribed to the resource; it exited with 3",
    ),
    "ignores updates": (
        "Follower._follow = lambda _: time.sleep(100)\nmain(sys.argv[-1:])",
        "the client did not read again after an update; nothing within 5 s",
    ),
    "prints nothing": (
        "Output.print = lambda *_: None\nmain(sys.argv[-1:])",
        "the client did not print each text as a line of JSON",
    ),
    "prints texts of its own": (
        "real = Output.print\nOutput.print = lambda s, uri, text: real(s, uri, text + '!')\n"
        "main(sys.argv[-1:])",
        "the client printed a text that differs from the one that was sent",
    ),
}
UNRULY = {
    "floods lines": (
        "while True: print('y\\n' * 1000)",
        "the client never connected; it flooded its output, and was ended",
    ),
    "floods one line": (
        "while True: print(end='y' * 2**20)",
        "the client never connected; it flooded its output, and was ended",
    ),
    "will not exit": (
        "Output.exit = lambda *_: time.sleep(100)\nmain(sys.argv[-1:])",
        "the client got the last text, but must then exit 0; nothing within 5 s",
    ),
}
if sys.platform == "win32":  # a socket cannot be a child's stdin there
    UNRULY = {}


@pytest.fixture(scope="module")
def listeners():
    sockets = {name: socket.create_server(("127.0.0.1", 0)) for name in UNRULY}
    yield sockets
    for listener in sockets.values():
        listener.close()


@pytest.fixture(scope="module")
def outcomes(listeners):
    async def examine(runner, name):
        if name in UNRULY:
            words = FOLLOW + WITH_A_CHILD + UNRULY[name][0], str(listeners[name].getsockname()[1])
        else:
            words = (FOLLOW + CLIENTS[name][0],)
        subject = Subject(
            name, CommandDriver((*PYTHON, "-c", *words)), "streamable-http", WORKLOADS["subscribe"]
        )
        subject = await runner.control(subject)
        records = subject.control_trace
        cases = list(CASES.values())[: None if subject.habits.problem else 1]
        suite = await SuiteRun(Campaign(runner), subject).run(cases)
        return name, (records, suite.results)

    async def examine_all():
        async with open_runner(DEFAULT_DEADLINE, jobs=20) as runner:
            return await together(examine(runner, name) for name in CLIENTS | UNRULY)

    return dict(asyncio.run(examine_all()))


@pytest.mark.parametrize("name", CLIENTS | UNRULY)
def test_it_passes_nothing_and_is_told_why(outcomes, name):
    _, results = outcomes[name]
    [(grade, reason)] = {result.verdict[:2] for result in results}
    assert grade == "inconclusive"
    assert reason.startswith(f"the control run failed: {(CLIENTS | UNRULY)[name][1]}")


@pytest.mark.parametrize("name", UNRULY)
def test_it_is_bounded_and_ended_with_its_child(outcomes, listeners, name):
    records, _ = outcomes[name]
    assert len(records) < 1000
    assert sum(len(record.data) for record in records) < 2**20
    assert records[-1].fields == {"code": -9, "ended": "flooded" if "flood" in name else "stopped"}
    listeners[name].settimeout(30)
    with listeners[name].accept()[0] as alive:
        alive.settimeout(30)
        assert alive.recv(1) == b""


def test_a_client_that_only_uses_tools_is_told_which_option_to_use(outcomes):
    assert "use --workload tools" in outcomes["only uses tools"][1][0].verdict.reason
