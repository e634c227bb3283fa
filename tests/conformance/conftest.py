from contextlib import AsyncExitStack

import pytest

from mcp_sub_server.server.scenarios.conformance import Conformance
from tests.conformance.peer import connected


@pytest.fixture
async def connect(mcp_server):
    async with AsyncExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_async_context(
            connected(mcp_server, *args, **kwargs)
        )


@pytest.fixture
def serve_tool(monkeypatch):
    """Have the scenario offer one tool of the test's own."""
    return lambda tool: monkeypatch.setattr(Conformance, "tools", lambda self, state: [tool])
