"""The control API, as a test in any language would call it."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.server.handshake import open_session
from mcp_sub_server.server.store.base import SHARED
from tests.support.wire import (
    ERAS,
    LIST_CHANGED,
    MODERN,
    NEWEST_LEGACY,
    PENDING,
    REVIEW,
    REVIEWED,
    SPRINT,
    UPDATED,
    Http,
    Reply,
    connect,
    told,
)

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def api(mcp_server):
    return lambda verb, path, body=None, headers=JSON: Reply(
        f"{mcp_server.origin}/api/runs{path}", verb, body, headers
    )


def test_health(mcp_server):
    reply = Reply(f"{mcp_server.origin}/healthz")
    assert (reply.status, reply.body) == (200, b'{"ok":true}')


def test_a_run_is_created_shown_listed_and_deleted(mcp_server, api):
    wanted = {"scenario": "board", "revisions": [MODERN], "settings": {"page_size": 7}}
    created = api("POST", "", wanted)
    id = created.message["id"]
    assert created.status == 201
    assert created.message == {"id": id, "url": f"{mcp_server.origin}/r/{id}/mcp"}
    shown = api("GET", f"/{id}").message
    assert shown["settings"].items() >= {"revisions": [MODERN], "page_size": 7}.items()
    assert shown in api("GET", "").message["runs"]
    stream = Http(shown["url"]).listen(SPRINT)
    assert api("DELETE", f"/{id}").message == {"ok": True}
    assert "result" in stream.message
    assert api("GET", f"/{id}").status == Reply(shown["url"], "POST").status == 404


def test_the_url_is_by_the_host_that_the_caller_used(api):
    created = api("POST", "", None, {"Host": "localhost:1234"}).message
    assert created["url"] == f"http://localhost:1234/r/{created['id']}/mcp"


def test_runs_are_isolated(new_run):
    one, other = new_run("board"), new_run("board")
    stream = connect(other).follow(SPRINT)
    connect(one).call("remove_board", board="sprint")
    one.end_streams("drop")
    assert (connect(other).uris(), told(other, stream)) == ([SPRINT], [])


@pytest.mark.parametrize("revision", ERAS)
def test_a_resource_is_set_replaced_and_removed(review, revision):
    client, uri = connect(review, revision), "test://notes"
    stream = client.follow(uri)
    review.set_resource(uri, "one", name="Notes", mime_type="text/markdown")
    assert client.result("resources/list")["resources"][0] == {
        "uri": uri,
        "name": "Notes",
        "mimeType": "text/markdown",
    }
    review.set_resource(uri, "", mime_type="text/markdown")
    assert client.read(uri) == ""
    review.remove_resource(uri)
    assert client.uris() == [REVIEW]
    assert told(review, stream) == [uri, LIST_CHANGED, uri, uri, LIST_CHANGED]


def test_the_latest_word_on_a_scenario_s_own_resource_stands(review):
    client = connect(review)
    stream = client.follow(REVIEW)
    review.set_resource(REVIEW, "mine")
    assert client.read(REVIEW) == "mine"
    review.advance()
    assert (client.read(REVIEW), told(review, stream)) == (REVIEWED, [REVIEW] * 2)


@pytest.mark.parametrize("revision", ERAS)
def test_each_of_the_four_notifications(board, revision):
    stream = connect(board, revision).follow(SPRINT)
    lists = [f"notifications/{name}/list_changed" for name in ("tools", "prompts", "resources")]
    for method in lists:
        board.publish(method)
    board.publish("resources/updated", SPRINT)
    assert told(board, stream) == [*lists, SPRINT]


def test_on_the_default_run_a_change_applies_to_every_copy(new_server):
    run = new_server(update_on="manual").default
    clients = [connect(run, revision) for revision in (*ERAS, NEWEST_LEGACY)]
    streams = [client.follow(REVIEW, "test://new") for client in clients]
    assert run.wait_for_subscriber(REVIEW, count=3) == 3
    run.advance()
    run.set_resource("test://new", "new")
    run.publish(UPDATED, REVIEW)
    assert [it.read(REVIEW) for it in clients] == [REVIEWED] * 3
    assert [told(run, it) for it in streams] == [[REVIEW, "test://new", LIST_CHANGED, REVIEW]] * 3
    late = connect(run, NEWEST_LEGACY)
    assert (late.read(REVIEW), late.read("test://new")) == (PENDING, "new")


@pytest.mark.parametrize("revision", ERAS)
def test_waiting_for_a_subscriber(board, revision):
    client = connect(board, revision)
    with pytest.raises(TimeoutError, match="0 of 1 subscribers"):
        board.wait_for_subscriber(timeout=0)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(board.wait_for_subscriber, SPRINT, timeout=30)
        client.follow(SPRINT)
        assert waiting.result() == 1
    for more in ({"uri": "board://other"}, {"count": 2}):
        with pytest.raises(TimeoutError):
            board.wait_for_subscriber(timeout=0.02, **more)


def test_reset(review):
    legacy, modern = connect(review, NEWEST_LEGACY), connect(review)
    review.advance()
    review.set_resource("test://new", "")
    stream = modern.listen(REVIEW)
    review.reset()
    assert "result" in stream.message
    assert legacy.post(legacy.request("ping")).status == 404
    assert (modern.uris(), modern.read(REVIEW)) == ([REVIEW], PENDING)


def test_the_trace_in_both_forms(api, review):
    connect(review)
    whole = api("GET", f"/{review.id}/trace").message
    assert whole["version"] == 1
    assert [it["n"] for it in whole["records"]] == list(range(1, len(whole["records"]) + 1))
    assert review.trace(after=2) == whole["records"][2:]
    header, *lines = map(
        json.loads, api("GET", f"/{review.id}/trace?format=jsonl").body.splitlines()
    )
    assert header == {"format": "mcp-sub-server-trace", "version": 1}
    assert lines == [{"run": review.id} | it for it in whole["records"]]


@pytest.mark.parametrize(
    ("verb", "path", "body", "status", "complaint"),
    [
        ("POST", "", b"{", 400, "not JSON"),
        ("POST", "", [], 400, "expected object"),
        ("POST", "", b"null", 400, "expected object"),
        ("POST", "", {"scenario": "nope"}, 400, "$.scenario: expected one of"),
        ("POST", "", {"revisions": []}, 400, "$.revisions"),
        ("POST", "", {"settings": {"update_delay_seconds": -1}}, 400, "$.update_delay_seconds"),
        ("POST", "", {"settings": {"root": "."}}, 400, 'got "root"'),
        ("POST", "", {"scenario": "files", "root": "."}, 400, 'got "root"'),
        ("POST", "", {"scenario": "files"}, 400, "--root"),
        ("PUT", "", None, 405, "PUT is not served"),
        ("DELETE", "/default", None, 409, "cannot be deleted"),
        ("POST", "/none/reset", None, 404, "no run"),
        ("POST", "/RUN/nope", None, 404, "no such route"),
        ("PUT", "/RUN/resources", {"text": ""}, 400, "$.uri"),
        ("PUT", "/RUN/resources", {"uri": "a b", "text": ""}, 400, "expected a uri"),
        ("PUT", "/RUN/resources", {"uri": "a:b"}, 400, "either text or blob"),
        ("PUT", "/RUN/resources", {"uri": "a:b", "blob": "é"}, 400, "expected base64"),
        ("DELETE", "/RUN/resources?uri=a:b", None, 404, "lists no resource"),
        ("POST", "/RUN/publish", {"method": "ping"}, 400, "$.method"),
        ("POST", "/RUN/publish", {"method": UPDATED}, 400, "needs a uri"),
        ("POST", "/RUN/publish", {"method": LIST_CHANGED, "uri": REVIEW}, 400, "no other takes"),
        ("POST", "/RUN/publish", {"method": "notifications/tools/list_changed"}, 409, "board"),
        ("POST", "/RUN/wait", {"timeout": 301}, 400, "$.timeout"),
        ("POST", "/RUN/end-streams", {"how": "silence"}, 400, "$.how"),
        ("GET", "/RUN/trace?after=-1", None, 400, "after must be"),
        ("GET", "/RUN/trace?format=json1", None, 400, "json or jsonl"),
        ("POST", "", {"case": "stdio/crlf"}, 400, "for stdio alone"),
    ],
)
def test_a_refusal_names_its_cause(api, review, verb, path, body, status, complaint):
    reply = api(verb, path.replace("RUN", review.id), body)
    assert reply.status == status
    assert complaint in reply.complaint


def test_only_a_review_can_be_advanced(api, board):
    reply = api("POST", f"/{board.id}/advance")
    assert (reply.status, "serves board" in reply.complaint) == (409, True)


@pytest.mark.parametrize("media_type", ["text/plain", "application/x-www-form-urlencoded"])
@pytest.mark.parametrize("body", [b"{}", None])
def test_it_takes_only_json(api, review, media_type, body):
    assert api("POST", f"/{review.id}/reset", body, {"Content-Type": media_type}).status == 415


def test_a_run_holds_only_so_much(api, review, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.server.scenario_state.MAX_STATE_BYTES", 500)
    assert api("PUT", f"/{review.id}/resources", {"uri": "a:b", "text": "x" * 500}).status == 413
    assert connect(review).uris() == [REVIEW]


def test_room_is_given_back_when_a_resource_is_replaced(review, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.server.scenario_state.MAX_STATE_BYTES", 1000)
    for letter in "abc":
        review.set_resource("a:b", letter * 600)
    assert connect(review).read("a:b") == "c" * 600


async def test_a_resource_that_is_set_is_held_once_however_many_sessions_see_it():
    async with Server(ServerSettings(port=0, log_level="silent")) as server:
        run = await server.runs.default()
        before = await open_session(run)
        await run.state.override("a:b", {"text": "one"})
        held = (await run.store.state(SHARED))["overrides"]["a:b"]
        after = await open_session(run)
        await run.state.override("a:c", {"text": "two"})
        await run.state.override(REVIEW, {"text": "three"})
        await run.state.advance(after.scope)
        assert (await run.store.state(SHARED))["overrides"]["a:b"] is held
        for session, own in ((before, [REVIEW]), (after, [])):
            assert list((await run.store.state(session.scope))["overrides"]) == own
            listed = {it.uri for it in await run.state.resources(session.scope)}
            assert listed == {REVIEW, "a:b", "a:c"}
            assert (await run.state.peek(session.scope, "a:c")).body == "two"
        assert (await run.state.peek(before.scope, REVIEW)).body == "three"
        assert (await run.state.peek(after.scope, REVIEW)).version == 2


@pytest.mark.parametrize(
    ("path", "accept", "traced"),
    [
        ("/favicon.ico", "*/*", False),
        ("/apple-touch-icon-precomposed.png", "*/*", False),
        ("/mistyped", "text/html,application/xhtml+xml,*/*;q=0.8", False),
        ("/mistyped", "text/event-stream", True),
        ("/.well-known/oauth-protected-resource", "*/*", True),
    ],
)
def test_what_a_browser_asks_for_is_not_traced_as_a_client(new_server, path, accept, traced):
    server = new_server()
    connection = HTTPConnection(urlsplit(server.default.url).netloc, timeout=30)
    with closing(connection):
        connection.request("GET", path, headers={"Accept": accept})
        assert connection.getresponse().status == 404
    assert bool(server.default.trace()) == traced
