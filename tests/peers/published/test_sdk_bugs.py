"""Each bug in docs/results/sdk-results.md, shown without our fuzzer, server or callers.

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

from tests.peers.published.small_server import FIRST, LATER, MAX_PAGES, serving
from tests.support import outside

HERE = Path(__file__).parent
COMMANDS = {
    "Python 1": lambda: [outside.python_sdk_1(), HERE / "call_twice.py"],
    "Python 2": lambda: [sys.executable, HERE / "call_twice.py"],
    **{
        sdk: lambda sdk=sdk: [outside.node_tool(), HERE / "call_twice.mjs", sdk]
        for sdk in ("TypeScript 1", "TypeScript 2", "AI SDK")
    },
}
# The SDK, the small server's fault, and a part of the first thing that the SDK gives.
RESULTS = [
    *((sdk, "none", FIRST) for sdk in COMMANDS),
    ("Python 2", "bom", "error: SSE stream ended without a response"),
    ("AI SDK", "capitals", "Unexpected content type: Text/Event-Stream"),
    ("TypeScript 1", "2020-12", "does not match the tool's output schema"),
    ("TypeScript 2", "2020-12", FIRST),
    ("Python 2", "partial", FIRST),
    ("AI SDK", "partial", FIRST),
    ("TypeScript 2", "partial", "error: Unsupported result type"),
]
HANGS = [
    *(("Python 1", fault) for fault in ("bom", "capitals", "html", "stranger-first")),
    *((sdk, "empty-stream") for sdk in ("Python 1", "TypeScript 1", "TypeScript 2")),
    *((sdk, "202") for sdk in ("Python 1", "TypeScript 1", "TypeScript 2", "AI SDK")),
    *((sdk, "json-notification") for sdk in COMMANDS),
]
KEEP_DEAD_SESSION = ["Python 1", "TypeScript 1"]
ANSWER_REQUESTS = ["Python 2", "AI SDK"]
TRIED = [
    *(row[:2] for row in RESULTS),
    *HANGS,
    *((sdk, "404") for sdk in KEEP_DEAD_SESSION),
    *((sdk, "request") for sdk in ANSWER_REQUESTS),
    ("AI SDK", "same-cursor"),
    ("TypeScript 1", "204"),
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
        last = "initialize" if fault == "capitals" else "tools/call"
        until(lambda: last in sdks[sdk].heard[fault])  # noqa: B023
    time.sleep(HANG_SECONDS)
    return sdks


@pytest.mark.parametrize(("sdk", "fault", "expected"), RESULTS)
def test_what_a_call_gives(sdks, sdk, fault, expected):
    assert expected in sdks[sdk].shown(fault, 1)[0]


@pytest.mark.parametrize(("sdk", "fault"), HANGS)
def test_it_gives_neither_a_result_nor_an_error(waited, sdk, fault):
    assert waited[sdk].shown("none", 2) == [FIRST, LATER]
    assert waited[sdk].shown(fault) == []


@pytest.mark.parametrize("sdk", KEEP_DEAD_SESSION)
def test_it_starts_no_new_session_after_a_404(sdks, sdk):
    assert all(it.startswith("error") for it in sdks[sdk].shown("404", 2))
    heard = sdks[sdk].heard["404"]
    assert (heard.count("tools/call"), heard.count("initialize")) == (2, 1)


@pytest.mark.parametrize("sdk", ANSWER_REQUESTS)
def test_it_posts_a_response_in_the_modern_era(sdks, sdk):
    sdks[sdk].shown("request", 2)
    heard = sdks[sdk].heard["request"]
    assert ("response" in heard, "initialize" in heard) == (True, False)


def test_the_ai_sdk_follows_one_cursor_for_as_long_as_it_is_given(sdks):
    sdks["AI SDK"].shown("same-cursor", 1)
    assert sdks["AI SDK"].heard["same-cursor"].count("tools/list") == MAX_PAGES


def test_typescript_1_opens_no_get_stream_after_a_204(waited):
    sdk = waited["TypeScript 1"]
    until(lambda: "GET" in sdk.heard["none"])
    assert sdk.shown("204", 2) == [FIRST, LATER]
    assert "GET" not in sdk.heard["204"]
