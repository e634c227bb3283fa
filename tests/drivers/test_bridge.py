import signal
import sys

import pytest

from mcp_sub_server.drivers.bridge import BridgeDriver
from mcp_sub_server.drivers.process import Exit, StartError
from tests.drivers.fakes import bridge_command, call_tools
from tests.support.scripted_tools import HTTP_ERROR, result, serving, status

PENDING, REVIEWED = status("pending"), status("reviewed")


async def run(options):
    with serving(result(PENDING), HTTP_ERROR, result(REVIEWED)) as (url, arguments):
        return *await call_tools(BridgeDriver(bridge_command(options)), url), len(arguments)


async def test_our_client_shows_what_the_bridge_relays():
    ending, (library, _, first, second, third), _ = await run("")
    assert library["library"] == "mcp-sub-server"
    assert (ending, first, third) == (Exit(0), {"text": PENDING}, {"text": REVIEWED})
    assert "the server gave no answer" in second["error"]


async def test_a_bridge_that_exits_is_not_started_again():
    ending, _, calls = await run("--defect exits-on-error")
    assert (ending, calls) == (Exit(3), 2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
async def test_a_bridge_that_dies_of_a_signal_has_crashed():
    ending, _, calls = await run("--defect killed-by-error")
    assert (ending, calls) == (Exit(-signal.SIGKILL), 2)


async def test_a_missing_bridge_is_named():
    with pytest.raises(StartError, match="cannot start 'no-such-bridge'"):
        await call_tools(BridgeDriver(["no-such-bridge"]), "http://127.0.0.1:1/mcp")
