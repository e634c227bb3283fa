"""Origin, Host and the token. The foreign names are only header values: all goes to loopback."""

import json

import pytest

from mcp_sub_server.protocol.oauth import is_loopback
from mcp_sub_server.testing import Control, ControlError
from tests.support.wire import ERAS, PENDING, REVIEW, Http, HttpSse, Reply

GUARDED = [
    ("POST", "/mcp"),
    ("GET", "/mcp"),
    ("DELETE", "/mcp"),
    ("GET", "/sse"),
    ("POST", "/messages"),
    ("POST", "/r/default/mcp"),
    ("POST", "/r/none/mcp"),
    ("GET", "/api/runs"),
    ("POST", "/api/runs/default/reset"),
    ("GET", "/api/runs/default/trace"),
]
APP = "https://app.example"


def discover(server, headers):
    client = Http(server.default.url)
    return client.post(client.request("server/discover"), headers)


@pytest.mark.rule("http.origin-403")
@pytest.mark.parametrize(("verb", "path"), GUARDED)
@pytest.mark.parametrize("headers", [{"Origin": APP}, {"Host": "app.example"}])
def test_every_route_is_guarded(mcp_server, verb, path, headers):
    reply = Reply(mcp_server.origin + path, verb, headers=headers)
    assert (reply.status, set(reply.message)) == (403, {"jsonrpc", "error"})
    assert f"--allow-{next(iter(headers)).lower()}" in reply.complaint


@pytest.mark.rule("http.origin-403")
@pytest.mark.parametrize(
    ("name", "values", "status"),
    [
        ("Origin", ["http://localhost:6274", "https://127.0.0.1", "http://[::1]:1"], 200),
        ("Origin", ["null", "", "http://localhost.example", "http://127.0.0.1.example"], 403),
        ("Origin", ["http://localhost@app.example", "http://[", "file://", b"\xff"], 403),
        ("Host", ["localhost", "LOCALHOST:1", "a.localhost:1", "[::1]:1"], 200),
        (
            "Host",
            ["", "localhost.example", "app.example@localhost", "192.0.2.1", "[", b"\xff"],
            403,
        ),
    ],
)
def test_only_loopback_is_let_in_by_default(mcp_server, name, values, status):
    for value in values:
        reply = discover(mcp_server, {name: value})
        assert (value, reply.status) == (value, status)
        assert "Access-Control-Allow-Origin" not in reply.headers


def test_allow_host(new_server):
    server = new_server(allow_hosts=("App.Example", "other.example:81"))
    hosts = ("app.example:80", "other.example:81", "other.example:82", "x.app.example")
    assert [discover(server, {"Host": it}).status for it in hosts] == [200, 200, 403, 403]


@pytest.mark.parametrize("path", ["/mcp", "/r/none/mcp", "/api/runs"])
def test_a_listed_origin_gets_cors_on_every_answer(new_server, path):
    server = new_server(allow_origins=(f"{APP}/",), token="s3cret")
    url, wanted = server.origin + path, "authorization, mcp-method"
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": wanted}
    preflight = Reply(url, "OPTIONS", headers={"Origin": APP, **asking})
    assert preflight.status == 204
    assert preflight.headers["Access-Control-Allow-Origin"] == APP
    assert preflight.headers["Access-Control-Allow-Headers"] == wanted
    assert "DELETE" in preflight.headers["Access-Control-Allow-Methods"]
    for token in (None, "Bearer s3cret"):
        reply = Reply(url, "POST", headers={"Origin": APP, "Authorization": token})
        assert reply.headers["Access-Control-Allow-Origin"] == APP
        assert "Mcp-Session-Id" in reply.headers["Access-Control-Expose-Headers"]
    other = Reply(url, "OPTIONS", headers={"Origin": f"{APP}:444", **asking})
    assert (other.status, other.headers["Access-Control-Allow-Origin"]) == (403, None)


def test_a_token_guards_every_route_but_health(new_server):
    server = new_server(token="s3cret")
    for verb, path in GUARDED:
        for given in (None, "Bearer wrong", "Bearer", "Basic s3cret", b"Bearer \xff"):
            reply = Reply(server.origin + path, verb, headers={"Authorization": given})
            assert (path, reply.refusal) == (path, (401, -32600))
            assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert Reply(f"{server.origin}/healthz").body == b'{"ok":true}'
    with pytest.raises(ControlError, match="a token is needed"):
        Control(server.origin).create_run()


def test_the_token_opens_every_transport_and_stays_out_of_the_trace(new_server):
    run = new_server(token="s3cret").create_run()
    clients = [Http(run.url, it, {"Authorization": "bearer s3cret"}) for it in ERAS]
    clients += [Http(f"{run.url}?token=s3cret"), HttpSse(f"{run.sse_url}?token=s3cret")]
    assert [client.connect().read(REVIEW) for client in clients] == [PENDING] * 4
    assert "s3cret" not in json.dumps(run.trace())
    [endpoint] = [it["text"] for it in run.trace() if it.get("step") == "endpoint"]
    assert endpoint.endswith("&token=[redacted]\n\n")


def test_beyond_loopback_the_api_gets_a_token_of_its_own(new_server, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.app.is_loopback", lambda _: False)  # it stays on loopback
    server = new_server()
    assert Reply(f"{server.origin}/api/runs").status == 401
    assert Http(server.create_run().url).read(REVIEW) == PENDING
    hosts = ("192.0.2.1:8089", "app.example")
    assert [discover(server, {"Host": it}).status for it in hosts] == [200, 403]


def test_which_addresses_count_as_beyond_loopback():
    assert all(map(is_loopback, ["127.0.0.1", "127.1.2.3", "::1", "localhost"]))
    assert not any(map(is_loopback, ["0.0.0.0", "::", "", "192.0.2.1", "app.example"]))
