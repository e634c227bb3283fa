"""The official Python client and the Inspector, against the conformance scenario."""

import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters, types

from tests.support.outside import node_tool
from tests.support.server import COMMAND

pytestmark = pytest.mark.mcp_run("conformance")


async def sample(context, params):
    content = types.TextContent(type="text", text=params.messages[0].content.text.upper())
    return types.CreateMessageResult(role="assistant", content=content, model="upper")


async def fill_in(context, params):
    fields = params.requested_schema["properties"]
    return types.ElicitResult(action="accept", content={name: f"my {name}" for name in fields})


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("over", ["http", "stdio"])
@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_the_python_client_samples_elicits_and_takes_rounds(mcp_run, over, mode, revision):
    async def text_of(*arguments, **options):
        result = await client.call_tool(*arguments, **options)
        assert not result.is_error
        return result.content[0].text

    async def note(progress, total, message):
        reported.append(progress)

    flags = ["--stdio", "--scenario=conformance", "--log-level=error"]
    child = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *flags])
    server, reported = mcp_run.url if over == "http" else child, []
    async with Client(
        server, mode=mode, sampling_callback=sample, elicitation_callback=fill_in
    ) as client:
        assert client.protocol_version == revision
        assert await text_of("test_sampling", {"prompt": "hello"}) == 'sample: "HELLO"'
        assert '"email":"my email"' in await text_of("test_elicitation", {"message": "Who?"})
        first, second = (await text_of("test_input_required_result_multi_round")).splitlines()
        assert "my name" in first
        assert "my color" in second
        await text_of("test_tool_with_progress", progress_callback=note)
        assert reported == [0, 50, 100]
        await client.list_tools()  # which tells it what to mirror in headers
        routed = {"region": "Zürich", "shard": 7, "options": {"dry_run": True}}
        assert json.loads(await text_of("test_header_arguments", routed)) == routed
        assert await text_of("test_reconnection") == "Done."
        counted = await client.call_tool("test_structured_content", {"text": "a b"})
        assert counted.structured_content == {"words": 2, "characters": 3}
    assert [it for it in mcp_run.findings() if it["level"] == "MUST"] == []


def test_the_inspectors_cli_lists_and_reads(mcp_run, tmp_path):
    def inspect(*arguments):
        node = node_tool()
        command = [node, node_tool("mcp-inspector"), "--cli", mcp_run.url, "--method", *arguments]
        variables = {"HOME": str(tmp_path), "PATH": node.removesuffix("node")}
        done = subprocess.run(command, capture_output=True, env=variables, timeout=100)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    uris = [resource["uri"] for resource in inspect("resources/list")["resources"]]
    assert uris == ["test://static-binary", "test://static-text", "test://watched-resource"]
    (contents,) = inspect("resources/read", "--uri", "test://static-text")["contents"]
    assert contents["text"] == "This text never changes."
    assert "test_sampling" in [tool["name"] for tool in inspect("tools/list")["tools"]]
