"""A program of another's making signs in through the stand-in for the browser."""

import sys

import pytest

from mcp_sub_server.drivers import profiles
from mcp_sub_server.drivers.agent import AgentDriver
from tests.support.adapters import fuzz

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")

# `watch` opens the URL and prints it too. It exits at the first text that it reads.
PROFILE = """
format = 1
browser = "%s"
sign_in = ["{python}", "-m", "mcp_sub_server", "watch", "--until=:", "{url}", "test://review/status"]
command = ["{python}", "-c", "", "{url}", "{model_url}"]
"""


@pytest.mark.parametrize("browser", ["opens", "prints"])
async def test_the_sign_in_command_gets_its_tokens(tmp_path, browser):
    (path := tmp_path / "agent.toml").write_text(PROFILE % browser)
    driver = AgentDriver(str(path), profiles.load(path))
    suite = await fuzz([], "auth", driver, "2026-07-28")
    # It got so far: it signed in, and its token was accepted.
    assert "never called the tool" in suite.control_failure
