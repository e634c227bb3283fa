"""The fake agent and the fake bridge, as their drivers take them."""

import asyncio
import json
import sys
from pathlib import Path

from mcp_sub_server.drivers.driver import Target
from mcp_sub_server.workloads.tools.workload import Tools

SUPPORT = Path(__file__).parents[1] / "support"


def agent_profile(folder, options="", more=""):
    """The path of a profile for the fake agent."""
    command = [sys.executable, "-S", str(SUPPORT / "fake_tool_agent.py"), *options.split()]
    command += ["--model", "{model_url}"]
    path = folder / f"fake{options.replace(' ', '-')}.toml"
    path.write_text(
        f"format = 1\n{more}\ncommand = {json.dumps([*command, '{url}'])}\n"
        f"[stdio]\ncommand = {json.dumps([*command, '{program}'])}\n"
    )
    return str(path)


def bridge_command(options=""):
    return [sys.executable, "-S", str(SUPPORT / "fake_bridge.py"), *options.split(), "{url}"]


async def call_tools(driver, url, until=lambda: asyncio.sleep(100)):
    """How the driver's client ended, and the lines that it showed."""
    lines = []
    target = Target(url, "streamable-http", Tools.task)
    ending = await driver.run(target, lines.append, lambda _: until())
    return ending, [
        json.loads(line.data) for line in lines if line.stream != "stderr" and line.data[:1] == b"{"
    ]
