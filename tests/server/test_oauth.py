"""A protected run and its authorization server, request by request."""

import base64
import json
import socket
from urllib.parse import urlencode, urlsplit

import pytest

from mcp_sub_server.protocol import oauth
from mcp_sub_server.server.oauth import grants
from mcp_sub_server.server.oauth.settings import OAuthSettings
from mcp_sub_server.testing import ControlError
from tests.support.redis_server import RedisServer
from tests.support.wire import Reply, events

VERIFIER, BACK = "v" * 43, "http://127.0.0.1:1/back"
PING = {"jsonrpc": "2.0", "id": 1, "method": "initialize"}
PING["params"] = {"protocolVersion": "2025-11-25", "capabilities": {}}
PING["params"]["clientInfo"] = {"name": "test", "version": "1"}
POSTING = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


class Flow:
    """A client's requests, any parameter of which a test can change, or leave out with None."""

    def __init__(self, run):
        self.run, self.issuer = run, run.url.removesuffix("/mcp")
        self.client_id = grants.PUBLIC_CLIENT

    def mcp(self, token=None, message=PING, url=None):
        headers = POSTING | {"Authorization": token and f"Bearer {token}"}
        return Reply(url or self.run.url, "POST", json.dumps(message).encode(), headers)

    def register(self, **members):
        sent = {"redirect_uris": [BACK], "token_endpoint_auth_method": "none"} | members
        reply = Reply(f"{self.issuer}/register", "POST", json.dumps(sent).encode(), POSTING)
        self.client_id = (document := json.loads(reply.body)).get("client_id")
        return document

    def authorize(self, **changes):
        sent = {"response_type": "code", "redirect_uri": BACK, "state": "a b"}
        sent |= {"code_challenge": oauth.s256(VERIFIER), "code_challenge_method": "S256"}
        url = f"{self.issuer}/authorize?{self._form(sent | changes)}"
        return Reply(url, headers={"Accept": "text/html"})

    def response(self, **changes):
        return oauth.parameters_in(urlsplit(self.authorize(**changes).headers["Location"]).query)

    def token(self, authorization=None, **sent):
        headers = {"Content-Type": oauth.FORM_MEDIA_TYPE, "Authorization": authorization}
        self.reply = Reply(f"{self.issuer}/token", "POST", self._form(sent).encode(), headers)
        return json.loads(self.reply.body)

    def redeem(self, **changes):
        sent = {"grant_type": "authorization_code", "code_verifier": VERIFIER, "redirect_uri": BACK}
        return self.token(
            **sent | {"code": changes.get("code") or self.response()["code"]} | changes
        )

    def refresh(self, tokens, **changes):
        sent = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return self.token(**sent | changes)

    def _form(self, sent):
        sent = {"client_id": self.client_id, "resource": self.run.url} | sent
        return urlencode({k: v for k, v in sent.items() if v is not None}, doseq=True)


@pytest.fixture
def flow(new_run):
    return Flow(new_run("board", oauth={"step_up": {"tools/call complete_task": ["write"]}}))


def challenge_of(reply):
    return reply.status, oauth.bearer_challenge(reply.headers["WWW-Authenticate"])


@pytest.mark.rule("auth.resource-metadata", "auth.server-metadata", "auth.iss")
@pytest.mark.parametrize("where", ["default", "run", "own port"])
def test_from_the_challenge_to_a_result(new_server, where):
    server = new_server(oauth=True)
    settings = {"run": True, "own port": {"origins": 1}}.get(where)
    flow = Flow(server.create_run(oauth=settings) if settings else server.default)
    named = oauth.resource_metadata_urls(flow.run.url)[0]
    assert challenge_of(flow.mcp()) == (401, {"scope": "mcp", "resource_metadata": named})
    resource = json.loads(Reply(named).body)
    assert (resource["resource"], resource["authorization_servers"]) == (
        flow.run.url,
        [flow.issuer],
    )
    assert "protects nothing" in resource["resource_name"]
    for url in oauth.server_metadata_urls(flow.issuer):
        metadata = json.loads(Reply(url).body)
        assert (metadata["issuer"], metadata["token_endpoint"]) == (
            flow.issuer,
            f"{flow.issuer}/token",
        )
    assert json.loads(Reply(metadata["jwks_uri"]).body) == {"keys": []}
    flow.register()
    response = flow.response()
    assert response == {"code": response["code"], "state": "a b", "iss": flow.issuer}
    tokens = flow.redeem(code=response["code"])
    assert flow.reply.headers["Cache-Control"] == "no-store"
    assert (tokens["token_type"], tokens["expires_in"], tokens["scope"]) == ("Bearer", 3600, "mcp")
    assert flow.mcp(tokens["access_token"]).status == 200


@pytest.mark.rule("auth.token")
def test_which_tokens_are_refused(flow, new_run):
    tokens, foreign = flow.redeem(), Flow(new_run(oauth=True)).redeem()
    for wrong in ("x", tokens["refresh_token"], foreign["access_token"]):
        status, challenge = challenge_of(flow.mcp(wrong))
        assert (status, challenge["error"]) == (401, "invalid_token")
    assert flow.mcp(url=f"{flow.run.url}?access_token={tokens['access_token']}").status == 401
    call = {**PING, "method": "tools/call", "params": {"name": "complete_task"}}
    for message in (call, [PING, call]):
        status, challenge = challenge_of(flow.mcp(tokens["access_token"], message))
        assert (status, challenge["error"], challenge["scope"]) == (
            403,
            "insufficient_scope",
            "mcp write",
        )


def test_the_control_api_expires_and_revokes(flow, new_run):
    flow.register()
    first = flow.redeem()
    assert flow.run.expire_tokens() == ["access-1"]
    assert flow.mcp(first["access_token"]).status == 401
    second = flow.refresh(first)
    assert flow.mcp(second["access_token"]).status == 200
    assert flow.run.revoke_tokens() == ["access-2", "refresh-2"]
    assert flow.refresh(second)["error"] == "invalid_grant"
    flow.run.forget_clients()
    assert (flow.refresh(second)["error"], flow.reply.status) == ("invalid_client", 401)
    with pytest.raises(ControlError, match="no OAuth"):
        new_run().expire_tokens()


def test_a_token_expires_by_itself(flow, monkeypatch):
    tokens, later = flow.redeem(), grants.time.time() + 3600
    monkeypatch.setattr(grants, "time", type("Clock", (), {"time": lambda: later}))
    assert "expired" in challenge_of(flow.mcp(tokens["access_token"]))[1]["error_description"]


def test_using_a_code_or_a_refresh_token_twice_revokes_its_grant_alone(flow):
    code, other, first = flow.response()["code"], flow.redeem(), flow.redeem()
    of_code, second = flow.redeem(code=code), flow.refresh(first)
    assert flow.redeem(code=code)["error"] == flow.refresh(first)["error"] == "invalid_grant"
    statuses = [flow.mcp(each["access_token"]).status for each in (of_code, second, other)]
    assert statuses == [401, 401, 200]
    assert [finding["rule"] for finding in flow.run.findings()] == ["c.auth-rotation"]


@pytest.mark.rule("auth.redirect")
def test_where_the_user_is_never_sent(flow):
    for uri in ("https://site.test/back", "javascript:1", None):
        reply = flow.authorize(redirect_uri=uri)
        assert (reply.status, reply.headers["Location"]) == (400, None)
    assert flow.register(redirect_uris=["https://site.test/"])["error"] == "invalid_redirect_uri"
    assert flow.register(redirect_uris=["https://site.test/", BACK])["redirect_uris"] == [BACK]
    assert flow.authorize(redirect_uri=f"{BACK}/x").status == 400
    assert flow.authorize(client_id="nobody").status == 400
    assert flow.authorize(redirect_uri=BACK.replace(":1/", ":2/")).status == 302


def test_a_client_id_that_is_a_url_is_not_fetched(flow):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        flow.client_id = f"https://127.0.0.1:{listener.getsockname()[1]}/client.json"
        assert "access_token" in flow.redeem()
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_each_error_of_a_request(flow):
    for changes, error in [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": flow.run.url + "x"}, "invalid_target"),
        ({"scope": 'a"b'}, "invalid_scope"),
    ]:
        response = flow.response(**changes)
        assert (response["error"], response["iss"], "code" in response) == (
            error,
            flow.issuer,
            False,
        )
    for changes, error in [
        ({"code_verifier": "w" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"code_verifier": [VERIFIER] * 2}, "invalid_request"),
        ({"redirect_uri": f"{BACK}/x"}, "invalid_grant"),
        ({"resource": "https://site.test"}, "invalid_target"),
        ({"grant_type": "password"}, "unsupported_grant_type"),
        ({"client_id": "https://site.test/other"}, "invalid_grant"),
        ({"client_secret": "unasked"}, "invalid_client"),
    ]:
        assert flow.redeem(**changes)["error"] == error, changes
    assert flow.refresh(flow.redeem(), scope="mcp write")["error"] == "invalid_scope"
    assert Reply(f"{flow.issuer}/token").headers["Allow"] == "POST"


def test_bytes_that_are_no_text(flow):
    url = urlsplit(flow.issuer)
    for client_id in (b"\xff", grants.PUBLIC_CLIENT.encode()):
        query = b"client_id=%b&state=\xff&redirect_uri=app:/&response_type=code" % client_id
        with socket.create_connection((url.hostname, url.port)) as peer:
            peer.sendall(
                b"GET %b/authorize?%b HTTP/1.1\r\nHost: localhost\r\n\r\n"
                % (url.path.encode(), query)
            )
            assert peer.recv(12)[9:] in (b"400", b"302")
    assert events(flow.run.trace(), "error") == []


def test_a_client_authenticates_as_it_registered(flow):
    secret = flow.register(token_endpoint_auth_method="client_secret_basic")["client_secret"]

    def basic(secret):
        return "Basic " + base64.b64encode(f"{flow.client_id}:{secret}".encode()).decode()

    assert flow.redeem(client_secret=secret)["error"] == flow.redeem()["error"] == "invalid_client"
    assert flow.redeem(authorization=basic("wrong"))["error"] == "invalid_client"
    assert flow.reply.headers["WWW-Authenticate"].startswith("Basic ")
    assert "access_token" in flow.redeem(authorization=basic(secret))


def test_the_trace_tells_what_arrived_where_and_hides_the_values(new_run):
    flow = Flow(new_run(oauth={"origins": 2}))
    secret = flow.register(token_endpoint_auth_method="client_secret_post")["client_secret"]
    code = flow.response()["code"]
    tokens = flow.redeem(code=code, client_secret=secret)
    second = events(flow.run.trace(), "oauth/token")[0]["origins"][1]
    flow.mcp(tokens["access_token"], {"a": tokens["refresh_token"]}, f"{second}/mcp?x={code}")
    [event] = events(trace := flow.run.trace(), "oauth/other")
    assert event["origin"] == 1
    assert [tuple(each.values()) for each in event["carried"]] == [
        ("code-1", "url", True),
        ("refresh-1", "body", True),
        ("access-1", "header authorization", True),
    ]
    assert "c.auth-leak" in [finding["rule"] for finding in flow.run.findings()]
    assert "tk_" not in json.dumps(trace)
    assert VERIFIER not in json.dumps(trace)
    flow.run.delete()
    with pytest.raises(ConnectionError):
        flow.mcp()


def test_the_tables_are_bounded_and_drop_dead_credentials_first():
    table = grants.Grants(None, OAuthSettings())
    request = {"client_id": grants.PUBLIC_CLIENT, "response_type": "code", "redirect_uri": BACK}
    request |= {"code_challenge": VERIFIER, "code_challenge_method": "S256"}
    secret = table.register({"redirect_uris": [BACK]})["client_secret"]
    for _ in range(grants.MAX_CREDENTIALS - 1):
        table.authorize(request, [])
    table.end("expired", "code")
    for _ in range(grants.MAX_CLIENTS + 5):
        table.register({"redirect_uris": [BACK]})
    sizes = [len(table.to_json()[name]) for name in ("clients", "credentials")]
    assert (sizes, table.find(secret)["state"]) == (
        [grants.MAX_CLIENTS, grants.MAX_CREDENTIALS],
        "live",
    )


@pytest.mark.parametrize(
    "settings",
    [{"scopes": ["a b"]}, {"scopes": ["a\n"]}, {"issuer_at": 1}, {"path": "/x"}, {"x": 1}, "yes"],
)
def test_bad_settings(mcp_server, settings):
    with pytest.raises(ControlError, match=r"bad setting at \$.oauth"):
        mcp_server.create_run(oauth=settings)


def test_oauth_cannot_open_a_server_that_has_a_token(new_server):
    with pytest.raises(ControlError, match="--token"):
        new_server(token="sesame").create_run(oauth=True)


def test_replicas_share_what_was_issued(new_server, tmp_path):
    with RedisServer(tmp_path) as redis:
        one, other = (Flow(new_server(oauth=True, redis=redis.url).default) for _ in range(2))
        tokens = one.redeem()
        one.run.set_resource("test://a", "a change to the same state")
        assert other.mcp(tokens["access_token"]).status == 200
        other.run.expire_tokens()
        assert one.mcp(tokens["access_token"]).status == 401
