"""No input gives a 500, an internal error or a hang. Each part of a message is wrong in turn."""

import json

import pytest

from tests.support.wire import (
    LEGACY,
    MODERN,
    NEWEST_LEGACY,
    REVISIONS,
    SPRINT,
    Http,
    connect,
    notification,
)

WRONG = (None, True, -1, 1e30, "", "\0é\u2028", [], [{}], {}, {"_meta": []})


def mutants(value):
    yield from WRONG
    if isinstance(value, dict):
        for key, member in value.items():
            yield {name: it for name, it in value.items() if name != key}
            yield from (value | {key: it} for it in mutants(member))
    elif isinstance(value, list):
        yield from ([it] for it in mutants(value[0]))


def messages(client):
    task = {"name": "complete_task", "arguments": {"board": "sprint", "task": "ship"}}
    yield client.request("tools/call", task)
    yield notification("notifications/cancelled", requestId=1, reason="")
    yield {"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": ""}}
    if client.modern:
        yield client.request(
            "subscriptions/listen", {"notifications": {"resourceSubscriptions": [SPRINT]}}
        )
    else:
        yield client.request("resources/subscribe", {"uri": SPRINT, "_meta": {"progressToken": 1}})
        yield [client.request("resources/list", {"cursor": ""})]


def assert_all_survived(client, message):
    headers = {}
    if client.modern:
        headers = {"Mcp-Method": message.get("method"), "Mcp-Name": "complete_task"}
    for mutant in mutants(message):
        reply = client.post(json.dumps(mutant).encode(), headers)
        assert reply.status < 500, mutant
        if reply.status != 202:
            answer = reply.next() if reply.is_stream else reply.message
            assert answer and "-32603" not in str(answer), mutant
        reply.close()


class Lenient(Http):
    """A mutant may be answered in another revision, so it is left to the server to validate."""

    def checked(self, message):
        return message


@pytest.mark.parametrize("revision", [LEGACY[1], NEWEST_LEGACY, MODERN])
def test_messages(board, revision):
    client = Lenient(board.url, revision).connect()
    for message in messages(client):
        assert_all_survived(client, message)
    assert connect(board, revision).uris() == [SPRINT]


@pytest.mark.parametrize("known", [REVISIONS, [MODERN]])
def test_initialize(new_run, known):
    client = Lenient(new_run(revisions=known).url, NEWEST_LEGACY)
    assert_all_survived(client, client.initialize_request())
