"""The counter servers on the two official SDKs."""

import subprocess
import sys
from contextlib import contextmanager

from tests.support.outside import PEERS, node_tool

URI = "counter://value"


def counter_command(sdk):
    if sdk == "python":
        return [sys.executable, str(PEERS / "sdk_counter.py")]
    return [node_tool(), str(PEERS / "sdk_counter.mjs")]


@contextmanager
def counter_origin(sdk):
    command = [*counter_command(sdk), "--http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()
