"""Fixtures for tests of the server. `mcp_server` and `mcp_run` come from the package's plugin."""

import asyncio
import gc
import signal
import threading
from contextlib import ExitStack, suppress
from dataclasses import fields

import pytest

pytest.register_assert_rewrite("tests.support")

from mcp_sub_server.app import ServerSettings  # noqa: E402
from mcp_sub_server.server.scenarios.board import Board  # noqa: E402
from mcp_sub_server.server.scenarios.settings import RunSettings  # noqa: E402
from mcp_sub_server.server.store.base import StoreLimits  # noqa: E402
from mcp_sub_server.testing import ControlError, serving  # noqa: E402
from tests.support import schedule, warm_starts, wire  # noqa: E402


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would the programs that tests interrupt."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays to the end. Searching it for garbage stalls the servers under test."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # the sweeps keep many traces, which each search goes through
        gc.enable()


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):  # under pytest-xdist
        items.sort(key=schedule.place_of)


def pytest_xdist_make_scheduler(config, log):
    return schedule.ByFile(config, log) if config.getvalue("dist") == "loadfile" else None


@pytest.fixture(scope="session", autouse=True)
def _warm_starts():
    with warm_starts.installed():
        yield


@pytest.fixture(autouse=True)
def _close_what_was_opened():
    yield
    while wire.OPEN:
        wire.OPEN.pop().close()


@pytest.fixture
def new_run(mcp_server):
    """Makes runs, and fails the test if the server has logged a bug of its own in one."""
    runs = []

    def create(*arguments, **settings):
        runs.append(mcp_server.create_run(*arguments, **settings))
        return runs[-1]

    yield create
    for run in runs:
        with suppress(ControlError):  # the test may have deleted it
            bugs = wire.events(run.trace(), "error")
            run.delete()
            assert not bugs


@pytest.fixture
def review(new_run):
    """A review that is finished by `advance()` alone."""
    return new_run("review", update_on="manual")


@pytest.fixture
def board(new_run):
    return new_run("board")


@pytest.fixture
def new_server():
    """Starts servers in this process, from the members of the three kinds of settings."""

    def start(**given):
        def take(kind):
            return {it.name: given.pop(it.name) for it in fields(kind) if it.name in given}

        run, limits = RunSettings(**take(RunSettings)), StoreLimits(**take(StoreLimits))
        given = {"port": 0, "log_level": "silent"} | given
        return stack.enter_context(serving(ServerSettings(run, limits=limits, **given)))

    with ExitStack() as stack:
        yield start


class _Gate:
    def __init__(self):
        self.reached, self.opened, self.abandoned = (threading.Event() for _ in range(3))


@pytest.fixture
def slow_reads(monkeypatch):
    """Holds each read of a board, in a server of this process, until `opened` is set."""
    gate, read = _Gate(), Board.read

    async def held(*arguments):
        gate.reached.set()
        try:
            while not gate.opened.is_set():
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            gate.abandoned.set()
            raise
        return await read(*arguments)

    monkeypatch.setattr(Board, "read", held)
    yield gate
    gate.opened.set()
