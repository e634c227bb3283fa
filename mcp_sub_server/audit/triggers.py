"""The three ways to make a resource change: a tool, a shell command, or the user.

Each function returns a `ChangeTrigger`, which the runner awaits once for each change. A trigger
that fails raises `TriggerError`, and the audit then ends without blaming the server.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from mcp_sub_server.client.connection import Connection
from mcp_sub_server.client.errors import ServerError, quote
from mcp_sub_server.client.options import RequestOptions
from mcp_sub_server.client.tools import ToolDefinitions
from mcp_sub_server.drivers import process
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.wire.pipes import read_stdin

# Returns once the change has been made. It is given the first subscriber's connection.
ChangeTrigger = Callable[[Connection], Awaitable[None]]

SHELL_SECONDS = 300.0
BY_HAND_SECONDS = 600.0


class TriggerError(Exception):
    """No change was made. The message says why."""


def tool(name: str, arguments: Json) -> ChangeTrigger:
    async def call(connection: Connection) -> None:
        try:
            params = {"name": name, "arguments": arguments}
            result = await ToolDefinitions().call(connection, params, RequestOptions())
        except ServerError as error:
            raise TriggerError(f"the call of {quote(name)} failed: {error}") from None
        if result.get("isError"):
            texts = (str(item.get("text", "")) for item in result.get("content", ()))
            raise TriggerError(
                f"the tool {quote(name)} reported an error: {quote(' '.join(texts))}"
            )

    return call


def shell(line: str) -> ChangeTrigger:
    async def run(_: Connection) -> None:
        last_line: deque[process.Line] = deque(maxlen=1)
        try:
            async with process.start(line, last_line.append) as child:
                ending = await asyncio.wait_for(child.wait(), SHELL_SECONDS)
        except process.StartError as error:
            raise TriggerError(str(error)) from None
        except TimeoutError:
            raise TriggerError(f"the shell command took over {SHELL_SECONDS:g} s") from None
        if ending.code:
            said = "".join(
                f": {quote(output.data.decode(errors='replace'))}" for output in last_line
            )
            raise TriggerError(f"the shell command exited with {ending.code}{said}")

    return run


def by_hand(uri: str, tell: Callable[[str], None]) -> ChangeTrigger:
    typed = read_stdin()
    unused_lines = 0

    async def ask(connection: Connection) -> None:
        nonlocal unused_lines
        tell(f"[{connection.revision}] Change {uri} now, then press Enter.")
        try:
            async with asyncio.timeout(BY_HAND_SECONDS):
                while not unused_lines:
                    unused_lines = (await anext(typed)).count(b"\n")
        except (StopAsyncIteration, TimeoutError):
            raise TriggerError("nobody pressed Enter: use --tool or --shell in a script") from None
        unused_lines -= 1

    return ask
