"""The viewer's routes, over real sockets."""

import subprocess
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection

import orjson
import pytest

from mcp_sub_server.app import ServerSettings
from mcp_sub_server.server.store import base
from mcp_sub_server.testing import ControlError, serving
from mcp_sub_server.web.viewer import page, reading, routes
from tests.viewer.support import flood, initialize, post, send

MODERN = {"revision": "2026-07-28"}
GUARDED = [
    ("GET", "/"),
    ("GET", "/viewer/api/start"),
    ("POST", "/viewer/api/read"),
    ("GET", "/viewer/api/runs/default/feed"),
    ("GET", "/viewer/api/runs/default/state"),
    ("POST", "/viewer/api/runs/default/player"),
    ("DELETE", "/viewer/api/runs/default/player"),
    ("POST", "/viewer/api/runs/default/tool"),
]


def test_all_but_the_static_files_need_the_token():
    with serving(ServerSettings(port=0, log_level="silent", token="t")) as control:
        assert {send(verb, control.origin + path).status for verb, path in GUARDED} == {401}
        assert send("GET", f"{control.origin}/?token=t").status == 200
        script = send("GET", f"{control.origin}/viewer/main.js")
        assert script.headers["Content-Type"] == "text/javascript; charset=utf-8"


@pytest.mark.parametrize("header", [{"Origin": "https://a.invalid"}, {"Host": "a.invalid"}])
def test_another_site_is_refused(mcp_server, header):
    statuses = {send(verb, mcp_server.origin + path, None, header).status for verb, path in GUARDED}
    assert statuses == {403}


def test_the_page_has_a_strict_policy(mcp_server):
    policy = send("GET", f"{mcp_server.origin}/").headers["Content-Security-Policy"]
    directives = dict(each.split(" ", 1) for each in policy.split("; "))
    assert directives["default-src"] == directives["frame-ancestors"] == "'none'"
    assert set(directives.values()) == {"'none'", "'self'", "'script'"}


@pytest.mark.parametrize("name", ["none.js", "../routes.py", "..%2Froutes.py", "index.html"])
def test_only_the_static_files_are_served(mcp_server, name):
    assert send("GET", f"{mcp_server.origin}/viewer/{name}").status == 404


def test_a_client_that_posts_to_the_page_is_told_of_the_endpoint(mcp_server):
    response = post(f"{mcp_server.origin}/", initialize("lost"))
    assert response.status == 404
    assert b"the MCP endpoint is /mcp" in response.body


def test_an_upload_has_its_own_type_and_limit(mcp_server):
    url, typed = f"{mcp_server.origin}/viewer/api/read", {"Content-Type": "application/jsonl"}
    assert send("POST", url, flood(3), {"Content-Type": "text/plain"}).status == 415
    too_long = {"Content-Length": str(page.MAX_FILE_BYTES + 1)}
    assert send("POST", url, None, typed | too_long).status == 413
    beyond_a_message = flood(3) + b"\n".rjust(ServerSettings().max_body_bytes)
    assert (
        len(orjson.loads(send("POST", url, beyond_a_message, typed).body)["traces"][0]["rows"]) == 3
    )


def test_the_feed_starts_again_only_when_the_page_has_missed_something(
    mcp_server, run, monkeypatch
):
    def feed(after):
        answer = mcp_server.request("GET", f"/viewer/api/runs/{run.id}/feed?after={after}")
        kinds = [row["record"]["kind"] for row in answer["rows"]]
        return answer["whole"], "gap" in kinds

    monkeypatch.setattr(base, "MAX_TRACE_RECORDS", 10)
    for _ in range(5):
        post(run.url, initialize("many"))
    last = run.trace()[-1]["n"]
    assert feed(last - 1) == feed(last - 10) == (False, False)
    assert feed(last - 11) == feed(0) == feed(last + 1) == (True, True)
    with pytest.raises(ControlError, match="after must be the number of a record"):
        feed("-1")


def test_abandoned_feeds_start_no_analysis_while_one_is_running(mcp_server, run, monkeypatch):
    started, may_finish, calls = threading.Event(), threading.Event(), []

    def slow_read(*_):
        calls.append(None)
        started.set()
        may_finish.wait(30)
        return {}

    monkeypatch.setattr(reading.TraceReading, "since", slow_read)
    path = f"/viewer/api/runs/{run.id}/feed"
    for _ in range(10):
        with closing(HTTPConnection(mcp_server.origin.removeprefix("http://"))) as connection:
            connection.request("GET", path)
            assert started.wait(30)
            assert post(run.url, initialize("still served")).status == 200
    assert post(run.url, initialize("after the last hang-up")).status == 200
    may_finish.set()
    mcp_server.request("GET", path)
    assert len(calls) == 2


def test_the_player_goes_by_the_socket_and_not_by_the_host_header(mcp_server, run):
    url = f"{mcp_server.origin}/viewer/api/runs/{run.id}/player"
    assert post(url, MODERN, Host="other.localhost").status == 200
    run.wait_for_subscriber()
    hosts = {dict(it["headers"])["Host"] for it in run.trace() if it["kind"] == "request"}
    assert hosts == {mcp_server.origin.removeprefix("http://")}
    assert post(url, MODERN | {"url": run.url}).status == 400


def test_players_are_bounded_and_one_that_fails_says_why(monkeypatch):
    monkeypatch.setattr(routes, "MAX_PLAYERS", 1)
    with serving() as control:
        path = f"/viewer/api/runs/{control.create_run(case='lifecycle/greeting-refused').id}"
        control.request("POST", "/viewer/api/runs/default/player", MODERN)
        control.request("POST", "/viewer/api/runs/default/player", MODERN)  # in its place
        with pytest.raises(ControlError, match="stop one first"):
            control.request("POST", f"{path}/player", {})
        control.request("DELETE", "/viewer/api/runs/default/player")
        player = control.request("POST", f"{path}/player", {})["player"]
        while player["playing"]:
            player = control.request("GET", f"{path}/state")["player"]
        assert player["error"]


def test_the_server_starts_without_what_only_the_viewer_needs():
    code = "import sys, mcp_sub_server.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mcp_sub_server.web.viewer.routes" in loaded
    assert not {"mcp_sub_server.client", "mcp_sub_server.rules.conversation"} & set(loaded)
