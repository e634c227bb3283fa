"""A follower on the reference client: python reference.py [OPTIONS] URL-OR-PROGRAM"""

import argparse
import asyncio
import json
import sys
from contextlib import aclosing
from typing import TextIO

from mcp_sub_server.client import Client, ClientError, follow

# Short, so that giving up takes well under the fuzzer's deadline.
SECONDS = 2


async def main(
    target: str, out: TextIO = sys.stdout, timeout: float = SECONDS, revision: str | None = None
) -> None:
    server = target if "://" in target else [target]
    async with (
        Client(server, revision=revision, timeout=timeout) as client,
        aclosing(follow(client, patience=SECONDS, strict=True)) as readings,
    ):
        async for reading in readings:
            if reading.text is not None:
                print(json.dumps({"uri": reading.uri, "text": reading.text}), file=out, flush=True)
                if "status: reviewed" in reading.text:
                    return


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("target")
    parser.add_argument("--timeout", type=float, default=SECONDS)
    parser.add_argument("--revision")
    try:
        asyncio.run(main(**vars(parser.parse_args())))
    except ClientError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(3)
