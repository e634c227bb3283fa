import pytest
from aiohttp import web

from mcp_sub_server.client.pacing import Backoff, RateLimit
from mcp_sub_server.client.transports import streamable
from tests.client.mock import LEGACY, MODERN, Mock


@pytest.fixture(autouse=True)
def wait_for_the_get_stream(monkeypatch):
    """On a busy machine it could open late, which the client rightly reports as a gap."""
    monkeypatch.setattr(streamable, "_GET_WAIT_SECONDS", 30)


@pytest.fixture
def short_pauses(monkeypatch):
    """For tests that make the client try again, and are not about how long it waits first."""
    monkeypatch.setattr(Backoff, "FIRST", 0.02)
    monkeypatch.setattr(RateLimit, "INTERVAL", 0.02)


@pytest.fixture
async def mock():
    mock = Mock()
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", mock.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    mock.url = f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"
    yield mock
    await runner.cleanup()


@pytest.fixture
def legacy(mock):
    mock.revision = LEGACY
    return mock


@pytest.fixture(params=[MODERN, LEGACY])
def either(mock, request):
    mock.revision = request.param
    return mock
