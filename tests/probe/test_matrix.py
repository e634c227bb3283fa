import asyncio
import json
import sys
from pathlib import Path

import pytest
from rich.console import Console

from mcp_sub_server.app import open_runner
from mcp_sub_server.drivers import profiles
from mcp_sub_server.probe import matrix_report
from mcp_sub_server.probe.matrix import Row, measure

FAKE = [sys.executable, "-S", str(Path(__file__).parents[1] / "support" / "fake_agent.py")]


@pytest.fixture
def row_of(tmp_path):
    async def row_of(name, command, more="", timeout=60):
        path = tmp_path / f"{name}.toml"
        path.write_text(f"format = 1\ncommand = {json.dumps(command)}\n{more}")
        async with open_runner() as runner:
            row = await measure(runner, profiles.load(path), timeout)
        return matrix_report.to_json([row], "", {})["results"][0]

    return row_of


async def test_agents_of_every_level_in_every_api(row_of):
    # Level, second read, resource-only server, list_changed.
    expected = {
        "--api chat --level 0": (0, None, None, None),
        "--api responses --level 1 --modern": (1, None, None, "not listening"),
        "--api messages --level 2": (2, None, None, "not listening"),
        "--api gemini --level 3 --relists --modern": (3, True, True, "lists again"),
        "--api chat --level 3 --caches --needs-tools": (3, False, False, "not listening"),
        # The scripted read brings these two the new text, which earns them nothing.
        "--api responses --level 5": (5, True, True, "no request"),
        "--api messages --level 6 --modern": (6, True, True, "no request"),
        "--api gemini --level 7": (7, True, True, "no request"),
    }
    agent = [*FAKE, "{url}", "--model", "{model_url}"]
    runs = [row_of(n, agent + options.split()) for n, options in enumerate(expected)]
    rows = await asyncio.gather(*runs)
    columns = ("level", "second_read", "resource_only", "list_changed")
    assert [tuple(row[it] for it in columns) for row in rows] == list(expected.values())
    assert [row["era"] for row in rows[:3]] == [None, "modern", "legacy"]
    assert rows[1]["version"] == "1.2.3"
    assert "no tool to read" in rows[1]["note"]
    assert "no tool to subscribe" in rows[3]["note"]
    assert [[it["rule"] for it in row["findings"]] for row in rows[3:6]] == [[], ["c.caps"], []]


async def test_a_missing_cli_says_how_to_get_it(row_of):
    row = await row_of("a", ["no-such-cli", "{url}", "{model_url}"], 'install = "get it"')
    assert (row["status"], row["level"], row["note"]) == ("not installed", None, "get it")


async def test_a_cli_that_never_reaches_the_model_has_no_level(row_of):
    command = [sys.executable, "-c", "exit('please log in')", "{url}", "{model_url}"]
    row = await row_of("a", command, 'version_arguments = ["--version"]')
    assert (row["status"], row["level"]) == ("could not be driven", None)
    assert row["output"] == ["please log in"]
    assert row["version"] == sys.version.split()[0]


@pytest.mark.parametrize(
    ("tools", "status", "level"),
    [([{"name": "list_resources"}], "could not be driven", None), ([], "measured", 0)],
)
async def test_leaving_after_one_request_is_no_result_unless_there_were_no_tools(
    row_of, tools, status, level
):
    body = json.dumps({"tools": tools}).encode()
    source = "from urllib.request import *; urlopen('{model_url}/v1/messages', BODY) # {url}"
    row = await row_of("a", [sys.executable, "-c", source.replace("BODY", repr(body))])
    assert (row["status"], row["level"]) == (status, level)


def test_a_clients_text_stays_text_in_both_tables():
    text = "a|b\n<i>[red]\x1b[2J"
    rows = [Row(profiles.find("codex"), "could not be driven", version=text, notes=[text])]
    _, _, line, _, remark = matrix_report.to_markdown(rows).split("\n")
    assert remark == r"- **Codex CLI:** a\|b\\n\<i\>\[red\]\\x1b\[2J"
    assert r"| a\|b\\n\<i\>\[red\]\\x1b\[2J |" in line
    console = Console(width=200)
    with console.capture() as capture:
        console.print(matrix_report.to_terminal(rows))
    assert capture.get().count(r"a|b\n<i>[red]\x1b[2J") == 2
