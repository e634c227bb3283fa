"""The options of `tap`, and its how-to. What passes through one is in tests/tap."""

import asyncio
import json
import re
import subprocess
from contextlib import aclosing

import pytest
from click.testing import CliRunner

from mcp_sub_server.cli.tap import command
from mcp_sub_server.client import Client, follow
from tests.support.outside import ROOT
from tests.support.server import COMMAND, environment
from tests.tap.support import tap

HOW_TO = (ROOT / "docs" / "reference" / "tap.md").read_text("utf-8")
URL = "http://127.0.0.1:1/mcp"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "name the server"),
        ("ftp://me:s3cret@host/", "'ftp://[redacted]@host/' is not an http"),
        ("localhost:8000/mcp", "is not an http"),
        ("http://[bad", "is not an http"),
        (f"{URL} more", "nothing but options may follow"),
        (f"{URL} --case sse/crlf", "needs both"),
        (f"{URL} --case nope --on ping", 'there is no case "nope"'),
        (f"{URL} --case stdio/crlf --on ping", "applies only to stdio"),
        ("--case sse/crlf --on ping -- server", "applies only to streamable-http"),
        (f"{URL} --case subscription/update-foreign-id --on ping", "cannot be injected"),
    ],
)
def test_wrong_usage(arguments, complaint):
    result = CliRunner().invoke(command, arguments.split())
    assert result.exit_code == 2
    assert complaint in result.output


def test_the_how_to_s_command_for_a_url(new_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    review = new_run(update_delay_seconds=0)
    typed = re.search(r"^mcp-sub-server tap --port 8090 (.*)", HOW_TO, re.M)[1]
    with tap(*typed.replace("https://their.example/mcp", review.url).split()) as tapped:
        asyncio.run(follow_the_review(tapped.url))
    check = [*COMMAND, "check", "out.jsonl"]
    assert " 0 invalid" in subprocess.check_output(check, env=environment(), text=True)


def test_the_how_to_s_configuration_for_a_host(tmp_path):
    trace = tmp_path / "out.jsonl"
    ours = {"8090": "0", "/tmp/out.jsonl": str(trace)}
    arguments = json.loads(re.search(r"```json\n(.*?)```", HOW_TO, re.S)[1])["args"]
    before_server = [ours.get(it, it) for it in arguments[: arguments.index("their-server")]]
    server = [*COMMAND, "--stdio", "--update-delay-seconds", "0"]
    asyncio.run(follow_the_review([*COMMAND, *before_server, *server]))
    assert "notifications/resources/updated" in trace.read_text("utf-8")


async def follow_the_review(server):
    async with Client(server) as client, aclosing(follow(client, patience=0)) as readings:
        async for reading in readings:
            if "status: reviewed" in reading.text:
                return
