"""The Python and TypeScript bugs of docs/results/scoreboard.md, without our server or adapters.

When an SDK is mended its test fails: then measure again, and rewrite that page.
"""

import json
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.peers.published.small_server import FIRST, LATER, serving
from tests.support import outside

HERE = Path(__file__).parent
COMMANDS = {
    "Python 1": lambda: [outside.python_sdk_1(), HERE / "call_twice.py"],
    "Python 2": lambda: [sys.executable, HERE / "call_twice.py"],
    **{
        sdk: lambda sdk=sdk: [outside.node_tool(), HERE / "call_twice.mjs", sdk]
        for sdk in ("TypeScript 1", "TypeScript 2")
    },
}
# The SDK, the small server's fault, and a part of the first thing that the SDK gives.
RESULTS = [
    *((sdk, "none", FIRST) for sdk in COMMANDS),
    ("Python 2", "bom", "error: SSE stream ended without a response"),
    ("Python 2", "2-mib", "exceeded the 1048576 byte limit"),
    ("Python 2", "probe-500", FIRST),
    ("Python 1", "400", "error: the client has ended"),
    ("TypeScript 1", "2020-12", "does not match the tool's output schema"),
    ("TypeScript 2", "2020-12", FIRST),
    ("TypeScript 2", "probe-500", "error: Version negotiation failed"),
]
TYPESCRIPT = ["TypeScript 1", "TypeScript 2"]
HANGS = [("Python 1", "bom"), *((sdk, "empty-stream") for sdk in ("Python 1", *TYPESCRIPT))]
TRIED = [
    *(row[:2] for row in RESULTS),
    *HANGS,
    *((sdk, fault) for sdk in TYPESCRIPT for fault in ("404", "204")),
]
HANG_SECONDS = 5


def until(condition):
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


class Sdk:
    """One process, which meets all of its faults at once."""

    def __init__(self, server, stdout):
        self.heard = server.heard
        self._shown = defaultdict(list)
        threading.Thread(target=self._read, args=[stdout]).start()

    def _read(self, stdout):
        for url, text in map(json.loads, stdout):
            self._shown[url.rpartition("/")[2]].append(text)

    def shown(self, fault, at_least=0):
        until(lambda: len(self._shown[fault]) >= at_least)
        return self._shown[fault]


@contextmanager
def running(name):
    with serving() as server:
        urls = [server.url(fault) for sdk, fault in TRIED if sdk == name]
        with subprocess.Popen([*COMMANDS[name](), *urls], stdout=subprocess.PIPE) as process:
            try:
                yield Sdk(server, process.stdout)
            finally:
                process.kill()


@pytest.fixture(scope="module")
def sdks():
    with ExitStack() as stack:
        yield {name: stack.enter_context(running(name)) for name in COMMANDS}


@pytest.fixture(scope="module")
def waited(sdks):
    """Each client that is said to hang has been sent its fault, and has had time to react."""
    for sdk, fault in HANGS:
        until(lambda: "tools/call" in sdks[sdk].heard[fault])  # noqa: B023
    time.sleep(HANG_SECONDS)
    return sdks


@pytest.mark.parametrize(("sdk", "fault", "expected"), RESULTS)
def test_what_a_call_gives(sdks, sdk, fault, expected):
    assert expected in sdks[sdk].shown(fault, 1)[0]


@pytest.mark.parametrize(("sdk", "fault"), HANGS)
def test_only_its_own_timeout_ends_the_wait(waited, sdk, fault):
    assert waited[sdk].shown("none", 2) == [FIRST, LATER]
    assert all("timed out" in text for text in waited[sdk].shown(fault)[:1])


@pytest.mark.parametrize("sdk", TYPESCRIPT)
def test_it_starts_no_new_session_after_a_404(sdks, sdk):
    assert all(it.startswith("error") for it in sdks[sdk].shown("404", 2))
    heard = sdks[sdk].heard["404"]
    assert (heard.count("tools/call"), heard.count("initialize")) == (2, 1)


@pytest.mark.parametrize("sdk", TYPESCRIPT)
def test_it_opens_no_get_stream_after_a_204(waited, sdk):
    until(lambda: "GET" in waited[sdk].heard["404"])
    assert waited[sdk].shown("204", 2) == [FIRST, LATER]
    assert "GET" not in waited[sdk].heard["204"]
