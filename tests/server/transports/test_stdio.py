"""`--stdio`, as a process of its own."""

import json
import signal
import sys

import pytest

from tests.support.wire import (
    ERAS,
    LEGACY,
    MODERN,
    NEWEST_LEGACY,
    PENDING,
    REVIEW,
    REVIEWED,
    REVISIONS,
    SPRINT,
    TAG,
    Http,
    Stdio,
    gist,
    notification,
)


def findings(log):
    return [line.split()[1].removeprefix("rule=") for line in log if line.startswith("[finding]")]


@pytest.mark.rule("stdio.lines", "stdio.eof", "stdio.stderr")
@pytest.mark.parametrize("revision", REVISIONS)
def test_the_review_with_nothing_but_messages_on_stdout(revision):
    client = Stdio(revision, "--update-delay", 0, "--wire").connect()
    assert client.read(REVIEW) == PENDING
    assert gist(client.follow(REVIEW).next()) == REVIEW
    assert client.read(REVIEW) == REVIEWED
    log = client.finish()
    assert ["result" in it for it in client.rest()] == ([True] if client.modern else [])
    assert all(line.endswith(b"}\n") and b"\r" not in line for line in client.lines)
    assert f"[resource/update] uri={REVIEW} version=2" in log
    assert findings(log) == []


@pytest.mark.rule("listen.tag", "cancel.stop", "cancel.ignore", "c.id")
def test_listens_share_the_pipe_and_are_cancelled_by_id():
    client = Stdio(MODERN, "--scenario", "board")

    def tags_of_one_update():
        client.call("complete_task", board="sprint", task="ship")
        client.tell(client.request("resources/list", id="fence"))
        told = list(iter(lambda: client.next().get("params"), None))
        return [params["_meta"][TAG] for params in told]

    client.listen(SPRINT, id=100)
    client.listen(SPRINT, id="100")
    assert tags_of_one_update() == [100, "100"]
    again = client.request("subscriptions/listen", {"notifications": {}}, id=100)
    assert client.exchange(again)["error"]["code"] == -32600
    for id in (100, 100, "unknown"):
        client.tell(notification("notifications/cancelled", requestId=id))
    assert tags_of_one_update() == ["100"]
    assert findings(client.finish()) == ["c.id", "c.cancel"]
    assert [it["id"] for it in client.rest()] == ["100"]


@pytest.mark.rule("meta.required", "meta.stateless")
def test_both_eras_on_one_pipe():
    client = Stdio(NEWEST_LEGACY)
    assert client.error("resources/list")["code"] == -32602
    client.revision, client.modern = MODERN, True
    assert client.connect().hello["supportedVersions"] == [MODERN]
    client.revision, client.modern = NEWEST_LEGACY, False
    assert "resultType" not in client.connect().result("resources/list")
    assert client.exchange(client.initialize_request())["error"]["code"] == -32600
    client.revision, client.modern = MODERN, True
    assert client.result("resources/list")["resultType"] == "complete"


@pytest.mark.rule("stdio.lines", "rpc.errors", "rpc.reply", "c.channel")
@pytest.mark.parametrize("revision", [LEGACY[0], MODERN])
def test_bad_lines_cost_nothing_but_themselves(revision):
    client = Stdio(revision, "--max-body-bytes", 2000).connect()
    unreadable = "absent" if client.modern else None
    for line, code in [
        (b"{", -32700),
        (b"\xff", -32700),
        (b"[1]", -32600),
        (b"[" * 100 + b"]" * 100, -32600),
        (b" " * 200_000 + b"{}", -32600),
    ]:
        answer = client.exchange(line)
        assert (answer.get("id", "absent"), answer["error"]["code"]) == (unreadable, code)
    for owed_nothing in (b"", b" \r", notification("notifications/cancelled", requestId=[])):
        client.tell(owed_nothing)
    as_saved_on_windows = json.dumps(client.request("resources/list")).encode("utf-8-sig") + b"\r"
    assert "result" in client.exchange(as_saved_on_windows)
    assert findings(client.finish()) == [
        "json.syntax",
        "json.syntax",
        *["c.channel", "rpc.schema"] * 2,
        "rpc.schema",
        "json.syntax",
    ]


@pytest.mark.rule("stdio.eof", "rpc.batch")
def test_input_that_is_piped_in_at_once_is_all_answered():
    client = Stdio(LEGACY[1])
    messages = [
        client.initialize_request(),
        notification("notifications/initialized"),
        [client.request("ping"), client.request("ping")],
        *(client.request("resources/list") for _ in range(200)),
    ]
    client.process.stdin.write("\n".join(map(json.dumps, messages)).encode())  # no last newline
    client.finish()
    answers = [it for line in client.rest() for it in (line if isinstance(line, list) else [line])]
    assert sorted(it["id"] for it in answers if "result" in it) == list(range(1, 204))


@pytest.mark.rule("cancel.ignore", "c.cancel")
def test_cancelling_an_id_that_was_never_used_is_a_finding_and_a_late_one_is_not():
    client = Stdio(NEWEST_LEGACY).connect()
    assert client.result("ping") == {}
    for id in (2, 99):
        client.tell(notification("notifications/cancelled", requestId=id))
    assert client.result("ping") == {}
    assert findings(client.finish()) == ["c.cancel"]


@pytest.mark.rule("c.cancel")
def test_a_request_that_the_session_never_saw_may_be_cancelled_too():
    client = Stdio(LEGACY[1])
    client.tell(Http("").request("server/discover", id="probe"))
    client.tell(client.request("ping", id="early"))
    client.tell(client.initialize_request())
    client.tell([client.request("ping", {"_meta": 5}, id="refused")])
    for id in ("probe", "early", "refused"):
        client.tell(notification("notifications/cancelled", requestId=id))
    assert findings(client.finish()) == ["rpc.schema"]


def test_the_server_ends_with_a_session_that_has_missed_too_much(monkeypatch):
    program = (
        "from mcp_sub_server.server.store import base; base.MAX_WAITING_CHANGES = 2\n"
        "from mcp_sub_server.cli.main import main; main()"
    )
    monkeypatch.setattr("tests.support.wire.COMMAND", [sys.executable, "-c", program])
    client = Stdio(NEWEST_LEGACY, "--scenario", "board", "--max-backlog", 2).connect()
    client.follow(SPRINT)
    remove = {"name": "remove_board", "arguments": {"board": "sprint"}}  # five changes at once
    client.tell(client.request("tools/call", remove))
    assert not [it for it in client.rest() if "method" in it]
    assert "[session/end] reason=backlog" in client.finish()


@pytest.mark.rule("ver.name-versions")
def test_modern_only():
    client = Stdio(NEWEST_LEGACY, "--revision", MODERN)
    error = client.exchange(client.initialize_request())["error"]
    assert (error["code"], MODERN in error["message"]) == (-32022, True)


def test_legacy_only():
    client = Stdio(LEGACY[2], "--revision", LEGACY[2])
    assert client.exchange(Http("").request("server/discover", id=0))["error"]["code"] == -32601
    assert client.connect().read(REVIEW) == PENDING


@pytest.mark.rule("listen.graceful")
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("revision", ERAS)
def test_a_signal_ends_a_subscription_properly(revision):
    client = Stdio(revision, "--update-on", "manual").connect()
    client.follow(REVIEW)
    client.process.send_signal(signal.SIGTERM)
    assert ["result" in it for it in client.rest()] == ([True] if client.modern else [])
    assert client.process.wait(30) == 0
