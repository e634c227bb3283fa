"""`mcp_sub_server.testing` and the pytest plugin, beyond what every other test does with them."""

import socket
import subprocess
import sys

import pytest

from mcp_sub_server.app import ServerSettings
from mcp_sub_server.testing import ControlError, serving
from tests.support.wire import MODERN, REVIEW, SPRINT, Reply, connect


def test_the_fixture_gives_a_review(mcp_server, mcp_run):
    assert mcp_run.url == f"{mcp_server.origin}/r/{mcp_run.id}/mcp"
    assert connect(mcp_run).uris() == [REVIEW]


@pytest.mark.mcp_run("board", [MODERN], json_response=True)
def test_the_marker_sets_the_run_up(mcp_run):
    client = connect(mcp_run)
    assert client.uris() == [SPRINT]
    assert not client.post(client.request("tools/list")).is_stream
    assert Reply(mcp_run.sse_url).status == 404


def test_a_refusal_raises_with_its_cause(mcp_server, mcp_run):
    with pytest.raises(ControlError, match='got "colour"'):
        mcp_server.create_run(colour="red")
    mcp_run.delete()
    with pytest.raises(ControlError, match="no run") as refused:
        mcp_run.wait_for_subscriber()
    assert refused.value.status == 404


def test_leaving_the_block_closes_streams_gracefully():
    with serving() as control:
        stream = connect(control.default).listen()
    assert "result" in stream.message


def test_a_server_that_cannot_start_raises():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = ServerSettings(port=taken.getsockname()[1])
        with pytest.raises(OSError), serving(settings):
            pass


def test_the_plugin_costs_other_projects_no_imports():
    code = "import sys, mcp_sub_server.pytest_plugin; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
