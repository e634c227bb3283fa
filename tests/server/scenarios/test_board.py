"""The board's resources, tools and prompt."""

import re

import jsonschema
import pytest

from tests.support.wire import (
    ERAS,
    LIST_CHANGED,
    MODERN,
    NEWEST_LEGACY,
    REVISIONS,
    SPRINT,
    connect,
    gist,
    told,
)

FRESH = "[ ] design\n[ ] build\n[ ] ship"


@pytest.fixture(params=ERAS)
def client(request, board):
    return connect(board, request.param)


def names(client, kind):
    return [it["name"] for it in client.result(f"{kind}/list")[kind]]


def test_at_first(client):
    [template] = client.result("resources/templates/list")["resourceTemplates"]
    assert template["uriTemplate"] == "board://{name}"
    assert (client.uris(), client.read(SPRINT)) == ([SPRINT], FRESH)


def test_complete_task_publishes_one_update_on_every_call(board, client):
    stream = client.follow(SPRINT)
    for _ in range(2):
        result = client.call("complete_task", board="sprint", task="build")
        assert result["content"] == [{"type": "text", "text": "build: done"}]
        assert gist(stream.next()) == SPRINT
    assert client.read(SPRINT) == "[ ] design\n[x] build\n[ ] ship"
    assert told(board, stream) == []


def test_all_clients_of_plain_mcp_share_the_board(new_server):
    run = new_server(scenario="board").default
    streams = [connect(run, revision).follow(SPRINT) for revision in REVISIONS]
    connect(run, NEWEST_LEGACY).call("complete_task", board="sprint", task="design")
    assert [gist(stream.next()) for stream in streams] == [SPRINT] * len(REVISIONS)
    assert connect(run).read(SPRINT).startswith("[x] design")


@pytest.mark.rule("list.changed")
def test_enable_reports(board, client):
    stream, tools = client.follow(), names(client, "tools")
    assert names(client, "prompts") == []
    assert client.error("tools/call", name="sprint_report")["code"] == -32602
    client.call("enable_reports")
    assert told(board, stream) == [
        f"notifications/{it}/list_changed" for it in ("tools", "prompts")
    ]
    assert names(client, "tools") == [*tools, "sprint_report"]
    assert client.call("sprint_report")["content"][0]["text"] == "0 of 3 tasks done"
    [name] = names(client, "prompts")
    [message] = client.result("prompts/get", name=name, arguments={"board": "sprint"})["messages"]
    assert message["content"]["text"].endswith(FRESH)


@pytest.mark.rule("list.changed", "res.scheme")
@pytest.mark.parametrize(
    ("name", "uri"), [("next", "board://next"), ("a/b ü?", "board://a%2Fb%20%C3%BC%3F")]
)
def test_boards_come_and_go(board, client, name, uri):
    stream = client.follow(uri)
    client.call("add_board", board=name, tasks=["x/y"])
    assert (client.uris(), client.read(uri)) == ([uri, SPRINT], "[ ] x/y")
    assert client.read(f"{uri}/tasks/x%2Fy") == "x/y"
    client.call("remove_board", board=name)
    assert client.uris() == [SPRINT]
    assert "not found" in client.error("resources/read", uri=uri)["message"]
    assert told(board, stream) == [uri, f"{uri}/tasks/x%2Fy", LIST_CHANGED] * 2


@pytest.mark.rule("res.updated")
def test_a_comment_updates_a_sub_resource(board, client):
    stream, task = client.follow(SPRINT), f"{SPRINT}/tasks/ship"
    client.call("comment_on_task", board="sprint", task="ship", comment="on Friday")
    assert told(board, stream) == [task]
    assert (client.read(task), client.read(SPRINT)) == ("ship\n- on Friday", FRESH)


def test_removing_a_board_tells_those_who_follow_one_of_its_tasks(board, client):
    stream = client.follow(f"{SPRINT}/tasks/ship")
    client.call("remove_board", board="sprint")
    assert told(board, stream) == [f"{SPRINT}/tasks/ship", LIST_CHANGED]


@pytest.mark.rule("tool.errors", "tool.safety")
@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"board": "sprint"}, "$.params.arguments.task: expected a value, got nothing"),
        ({"board": 1, "task": "ship"}, "$.params.arguments.board: expected string, got 1"),
    ],
)
def test_bad_arguments_get_the_error_of_their_revision(board, revision, arguments, complaint):
    answer = connect(board, revision).ask(
        "tools/call", {"name": "complete_task", "arguments": arguments}
    )
    if revision in (NEWEST_LEGACY, MODERN):
        result = answer["result"]
        assert (result["isError"], result["content"][0]["text"]) == (True, complaint)
    else:
        assert (answer["error"]["code"], answer["error"]["message"]) == (-32602, complaint)


@pytest.mark.rule("tool.errors")
@pytest.mark.parametrize("revision", REVISIONS)
def test_a_failure_is_a_result_and_changes_nothing(board, revision):
    client = connect(board, revision)
    stream = client.follow(SPRINT)
    assert client.error("tools/call", name="no_such")["code"] == -32602
    for tool, arguments in (
        ("complete_task", {"board": "nope", "task": "ship"}),
        ("complete_task", {"board": "sprint", "task": "nope"}),
        ("add_board", {"board": "sprint"}),
        ("remove_board", {"board": "nope"}),
    ):
        assert client.call(tool, **arguments)["isError"] is True
    assert (client.read(SPRINT), told(board, stream)) == (FRESH, [])


@pytest.mark.rule("tool.safety")
def test_calls_are_rate_limited(new_run, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.server.run.MAX_TOOL_CALLS_PER_SECOND", 0)
    client = connect(new_run("board"))
    reply = client.post(client.request("tools/call", {"name": "enable_reports"}))
    assert reply.refusal == (429, -31000)


@pytest.mark.rule("tool.name", "tool.schema")
def test_tools_are_well_formed(client):
    client.call("enable_reports")
    tools = client.result("tools/list")["tools"]
    assert len({tool["name"] for tool in tools}) == len(tools) == 6
    for tool in tools:
        assert re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", tool["name"])
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])


@pytest.mark.rule("prompt.errors")
@pytest.mark.parametrize("revision", REVISIONS)
def test_a_bad_prompt_request(board, revision):
    client = connect(board, revision)
    client.call("enable_reports")
    for params in (
        {"name": "no_such"},
        {"name": "summarize_board"},
        {"name": "summarize_board", "arguments": {"board": 1}},
        {"name": "summarize_board", "arguments": {"board": "nope"}},
    ):
        assert client.error("prompts/get", **params)["code"] == -32602
