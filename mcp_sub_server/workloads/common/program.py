"""Makes a program of a workload's reference client: PROGRAM [OPTIONS] URL-OR-COMMAND"""

import argparse
import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from mcp_sub_server.client import Client, ClientError

# Short, so that giving up takes well under the fuzzer's deadline.
SECONDS = 2

# Prints one line of JSON, whose members are given as keyword arguments.
Show = Callable[..., None]


async def accept_defaults(params: dict[str, Any]) -> dict[str, Any]:
    """Fills in a form."""
    fields = params["requestedSchema"]["properties"]
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    return {"action": "accept", "content": content}


def main(play: Callable[[Client, Show], Awaitable[int]], **options: Any) -> NoReturn:
    """`play` returns the exit code. The `options` go to the client."""
    parser = argparse.ArgumentParser()
    parser.add_argument("target")
    parser.add_argument("--timeout", type=float, default=SECONDS)
    parser.add_argument("--revision")
    given = parser.parse_args()

    async def run() -> int:
        server = given.target if "://" in given.target else [given.target]
        client = Client(server, revision=given.revision, timeout=given.timeout, **options)
        async with client:
            return await play(client, lambda **line: print(json.dumps(line), flush=True))

    try:
        sys.exit(asyncio.run(run()))
    except ClientError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(3)
