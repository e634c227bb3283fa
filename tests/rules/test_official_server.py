"""A sound server that we did not write must get no error."""

import json
import subprocess
import sys

import pytest

from mcp_sub_server.protocol.jsonrpc import request
from tests.rules.frames import ask, checked, handshake, json_lines, listen
from tests.support.outside import PEERS

BOARD = "board://sprint"
WORK = [
    (2, "resources/list", {}),
    (3, "resources/read", {"uri": BOARD}),
    (4, "tools/list", {}),
    (5, "tools/call", {"name": "complete_task", "arguments": {"task": "ship"}}),
]
LEGACY = [
    *handshake()[::2],
    request(1, "resources/subscribe", {"uri": BOARD}),
    *(request(*each) for each in WORK),
]
MODERN = [
    ask(0, "server/discover"),
    listen(1, {"resourceSubscriptions": [BOARD]}),
    *(ask(request_id, method, **params) for request_id, method, params in WORK),
    ask(6, "tools/call", name="end_listens"),
]


@pytest.mark.parametrize("script", [LEGACY, MODERN], ids=["legacy", "modern"])
def test_the_python_sdks_server_on_stdio(script):
    command, pipe = [sys.executable, PEERS / "sdk_board.py"], subprocess.PIPE
    both_ways, stdout = [], []
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as server:
        for message in script:
            both_ways.append(message)
            server.stdin.write(json_lines([message]))
            server.stdin.flush()
            while "id" in message:
                stdout.append(reply := json.loads(server.stdout.readline()))
                both_ways.append(reply)
                if reply.get("id") == message["id"] or "acknowledged" in reply.get("method", ""):
                    break
    messages = checked(both_ways)
    assert "ResourceUpdatedNotification" in [each.definition for each in messages]
    assert [each for each in messages if each.status != "valid"] == []
    for one_way in (stdout, script):
        assert [each for each in checked(one_way) if each.status == "invalid"] == []
