"""Fixtures that hand a test a fresh run. pytest finds them once the package is installed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:  # pytest loads this file in every project, so the rest waits until it is used
    from mcp_sub_server.testing import Control, RunControl

_RUN = pytest.StashKey["RunControl"]()


def pytest_configure(config: pytest.Config) -> None:
    text = "mcp_run(scenario, revisions, **settings): how the mcp_run fixture's run is set up"
    config.addinivalue_line("markers", text)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Runs after a test that passed. In a fixture's teardown this would be an error, not a fail."""
    if (run := item.stash.get(_RUN, None)) is None:
        return
    from mcp_sub_server.testing import ControlError

    with suppress(ControlError):  # the test may have deleted it
        if cases := run.unreached():
            reason = f"the client never reached the fault of {', '.join(cases)}"
            pytest.fail(f"{reason}, so this test shows nothing about it", pytrace=False)


@pytest.fixture(scope="session")
def mcp_server() -> Iterator["Control"]:
    """One mcp-sub-server for the whole test session, on a free loopback port."""
    from mcp_sub_server.testing import serving

    with serving() as control:
        yield control


@pytest.fixture
def mcp_run(mcp_server: "Control", request: pytest.FixtureRequest) -> Iterator["RunControl"]:
    """An isolated run: point a client at its `url`, and drive it with its methods."""
    from mcp_sub_server.testing import ControlError

    marker = request.node.get_closest_marker("mcp_run")
    run = (
        mcp_server.create_run(*marker.args, **marker.kwargs) if marker else mcp_server.create_run()
    )
    request.node.stash[_RUN] = run
    yield run
    with suppress(ControlError):  # the test may have deleted it
        run.delete()
