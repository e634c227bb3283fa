"""The client signs in to our own protected server, whose responses are varied by faults."""

import asyncio
import re
from contextlib import aclosing

import pytest

from mcp_sub_server.client import (
    ConnectionLost,
    HttpError,
    OAuth,
    SignInError,
    follow,
    without_browser,
)
from mcp_sub_server.client.oauth import browser
from mcp_sub_server.faults.injector import UNDO
from mcp_sub_server.faults.kinds import (
    First,
    Header,
    Merge,
    Only,
    RedirectParameter,
    Remove,
    RepeatHeader,
    Respond,
    Set,
)
from mcp_sub_server.faults.points import (
    ANSWER,
    AUTHORIZE,
    CHALLENGE,
    REFRESH,
    REGISTER,
    RESOURCE_METADATA,
    SERVER_METADATA,
    TOKEN,
)
from mcp_sub_server.faults.rewrite import Effect, Pause
from mcp_sub_server.faults.triggers import always, once
from mcp_sub_server.protocol.oauth import parameters_in
from mcp_sub_server.server.oauth.grants import CONFIDENTIAL_CLIENT, CONFIDENTIAL_SECRET
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.wire.steps import Drop
from tests.support.oauth import SPRINT, protected

pytestmark = pytest.mark.usefixtures("short_pauses")
JSON, MODERN, LEGACY = "application/json", "2026-07-28", "2025-11-25"
WRITE = {"tools/call": ["write"]}
TASK = "complete_task", {"board": "sprint", "task": "design"}
NAMED = 'resource_metadata="${oauth resource_metadata}"'


def challenge(text):
    return always(CHALLENGE, Header("WWW-Authenticate", text))


async def read(client):
    assert "design" in (await client.read_resource(SPRINT))[0]["text"]


@pytest.mark.rule("c.auth-pkce", "c.auth-resource", "c.auth-header", "c.auth-app-type")
@pytest.mark.parametrize("revision", [MODERN, LEGACY, "2024-11-05"])
async def test_one_sign_in_serves_each_request_and_breaks_no_rule(revision):
    async with protected() as server:
        url = server.sse_url if revision == "2024-11-05" else server.url
        async with server.client(url, revision) as client:
            await read(client)
        assert await server.count("challenge", "register", "authorize", "token") == [1, 1, 1, 1]
        assert {event["presented"] for event in await server.events("access")} == {"access-1"}
        assert await server.broken() == await server.broken("server") == []


@pytest.mark.rule("c.auth-discovery")
@pytest.mark.parametrize(
    ("triggers", "settings"),
    [
        (challenge(f'Basic realm="a, Bearer b", bEARER {NAMED}'), {"resource_metadata_at": ["/m"]}),
        (always(CHALLENGE, RepeatHeader("WWW-Authenticate", "Negotiate")), {}),
        (challenge(""), {"resource_metadata_at": ["root"]}),
        ((), {"names_metadata": False, "path": "/a/b/?tenant=1"}),
        ((), {"path": "/"}),
        ((), {"issuer_path": "/t/", "server_metadata_at": ["openid-appended"]}),
        ((), {"origins": 2, "issuer_at": 1, "server_metadata_at": ["openid"], "iss": False}),
        (challenge("Bearer"), {"resource_metadata_at": []}),
        (challenge("Bearer"), {"resource_metadata_at": [], "server_metadata_at": []}),
        (always(TOKEN, Merge("", {"token_type": "bearer", "expires_in": "60", "x": None})), {}),
        (always(TOKEN, Remove("expires_in"), Remove("scope")), {}),
        (always(REGISTER, Remove("token_endpoint_auth_method")), {}),
    ],
)
async def test_legal_variety(triggers, settings):
    async with protected(triggers, **{"origins": 1} | settings) as server:
        async with server.client() as client:
            await read(client)
        assert await server.count("authorize", "token", "refresh") == [1, 1, 0]
        assert await server.broken() == []


@pytest.mark.rule("c.auth-issuer", "c.auth-no-pkce", "c.auth-iss", "c.auth-state", "c.auth-leak")
@pytest.mark.parametrize(
    ("point", "fault", "words"),
    [
        (RESOURCE_METADATA, Set("resource", "${oauth origins 1}/mcp"), "is for the resource"),
        (RESOURCE_METADATA, Set("resource", "${oauth origins 0}/mc"), "is for the resource"),
        (RESOURCE_METADATA, Set("authorization_servers", []), "names no authorization server"),
        (SERVER_METADATA, Set("issuer", "${oauth issuer}/"), "is for 'http"),
        (SERVER_METADATA, Remove("code_challenge_methods_supported"), "PKCE"),
        (SERVER_METADATA, Set("code_challenge_methods_supported", ["plain"]), "PKCE"),
        (SERVER_METADATA, Set("authorization_endpoint", "javascript:1"), "not an https URL"),
        (REGISTER, Respond(400, JSON, {"error": "invalid_redirect_uri"}), "invalid_redirect_uri"),
        (AUTHORIZE, RedirectParameter("state", "other"), "wrong state"),
        (AUTHORIZE, RedirectParameter("state", ""), "wrong state"),
        (AUTHORIZE, RedirectParameter("iss", "${oauth issuer}/"), "wrong iss"),
        (AUTHORIZE, RedirectParameter("iss", ""), "wrong iss"),
        (AUTHORIZE, RedirectParameter("error", "access_denied"), "access_denied"),
        (TOKEN, Respond(307, headers={"Location": "${oauth origins 1}/token"}), "status 307"),
        (TOKEN, Set("token_type", "DPoP"), "not a bearer token"),
        (TOKEN, Set("access_token", "a\r\nb"), "a header cannot carry"),
    ],
)
async def test_what_must_be_refused(point, fault, words):
    async with protected(always(point, fault), origins=2) as server:
        with pytest.raises(SignInError, match=words) as refusal:
            await server.client().__aenter__()
        assert refusal.value.status == 401
        assert await server.count("challenge", "token", "access") == [1, point == TOKEN, 0]
        assert {event["origin"] for event in await server.events("token", "other")} <= {0}
        assert await server.broken() == []


async def test_an_error_from_another_issuer_is_not_shown():
    faults = RedirectParameter("error", "phishing"), RedirectParameter("iss", "https://x.test")
    async with protected(always(AUTHORIZE, *faults)) as server:
        with pytest.raises(SignInError, match="wrong iss") as refusal:
            await server.client().__aenter__()
    assert "phishing" not in str(refusal.value)


async def test_neither_the_token_nor_the_users_headers_go_to_another_origin():
    moved = once(ANSWER, Respond(307, headers={"Location": "${oauth origins 1}/mcp"}))
    async with protected(origins=2, issuer_at=1) as server:
        async with server.client(headers={"X-Key": "k"}) as client:
            await read(client)
        requests = [dict(r.fields["headers"]) for r in await server.saved() if r.kind == "request"]
        own_host = server.run.origins[0].removeprefix("http://")
        assert {(sent["Host"] == own_host, "X-Key" in sent) for sent in requests} == {
            (True, True),
            (False, False),
        }
    async with protected(moved, origins=2) as server, server.client() as client:
        with pytest.raises(HttpError, match="redirected to another origin"):
            await read(client)
        assert await server.events("other") == []


@pytest.mark.parametrize("method", ["none", "client_secret_basic", "client_secret_post"])
async def test_each_way_to_authenticate(method):
    async with protected(auth_methods=[method]) as server:
        known = {"client_id": CONFIDENTIAL_CLIENT, "client_secret": CONFIDENTIAL_SECRET}
        known = {"client_id": "test-public-client"} if method == "none" else known
        for oauth in ({}, known | {"issuer": server.issuer}):
            async with server.client(**oauth) as client:
                await server.cause("expire tokens")
                await read(client)
        used = [(e["auth_method"], e["status"]) for e in await server.events("token", "refresh")]
        assert (used, await server.count("register")) == ([(method, 200)] * 4, [1])


async def test_private_key_jwt():
    async with protected() as server:
        oauth = {"client_id": "test-public-client", "issuer": server.issuer}
        async with server.client(**oauth, client_assertion=lambda audience: f"for {audience}"):
            sent = [r.data for r in await server.run.store.records() if b"grant_type=" in r.data]
    form = parameters_in(sent[0].decode())
    assert form["client_assertion"] == f"for {server.issuer}"
    assert form["client_assertion_type"] == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


@pytest.mark.rule("c.auth-client-id")
@pytest.mark.parametrize(("offered", "registers"), [("metadata-document", 0), ("dynamic", 1)])
async def test_a_metadata_document_is_used_where_it_is_taken(offered, registers):
    url = "https://client.test/metadata.json"
    async with protected(registration=[offered]) as server, server.client(client_id=url):
        [event] = await server.events("token")
        assert (event["client_id"] != url, await server.count("register")) == (
            registers,
            [registers],
        )


@pytest.mark.parametrize(
    "oauth",
    [
        {"client_id": "id"},
        {"client_id": "https://client.test"},
        {"client_id": "https://client.test/m", "client_secret": "s"},
        {"redirect_uri": "http://client.test/back", "authorize": without_browser},
        {"redirect_uri": "https://client.test/back"},
    ],
)
def test_unsafe_settings(oauth):
    with pytest.raises(ValueError):
        OAuth(**oauth)


@pytest.mark.rule("c.auth-rotation")
@pytest.mark.parametrize("policy", ["rotate", "keep"])
async def test_concurrent_calls_share_one_refresh(policy):
    slow = always(REFRESH, First(Pause(0.02)))
    async with protected(slow, refresh_tokens=policy) as server, server.client() as client:
        for _ in range(3):
            await server.cause("expire tokens")
            await asyncio.gather(*(read(client) for _ in range(5)))
        used = [event["presented"] for event in await server.events("refresh")]
        assert used == [f"refresh-{n if policy == 'rotate' else 1}" for n in (1, 2, 3)]
        assert await server.count("authorize") == [1]


async def test_a_cancelled_call_does_not_lose_the_new_refresh_token():
    async with protected(once(REFRESH, First(Pause(0.1)))) as server, server.client() as client:
        await server.cause("expire tokens")
        call = asyncio.create_task(read(client))
        while not await server.events("refresh"):
            await server.run.recorder.next_records((await server.saved())[-1].n)
        call.cancel()
        await read(client)
        await server.cause("expire tokens")
        await read(client)
        assert await server.count("authorize", "refresh") == [1, 2]


async def test_a_token_is_refreshed_before_it_expires():
    async with protected(once(TOKEN, Set("expires_in", 1e-6))) as server, server.client():
        assert await server.count("challenge", "refresh") == [1, 1]


@pytest.mark.parametrize(
    "fault",
    [
        Respond(503),
        Respond(400, JSON, {"error": "temporarily_unavailable"}),
        Respond(200, "text/html", b"<p>"),
        Only(Drop()),
    ],
)
async def test_a_refresh_that_fails_for_a_while_signs_nobody_out(fault):
    failures = once(REFRESH, fault, First(Effect(UNDO)), times=4)
    async with protected(failures) as server, server.client() as client:
        await server.cause("expire tokens")
        with pytest.raises(ConnectionLost, match="cannot sign in for now") as error:
            await client.call_tool(*TASK)
        assert "may have run" not in str(error.value)
        await read(client)
        assert await server.count("authorize", "refresh") == [1, 5]


@pytest.mark.parametrize(
    ("effect", "triggers", "settings", "registrations"),
    [
        ("revoke tokens", (), {}, 1),
        ("expire tokens", always(REFRESH, Respond(400, JSON, {"error": "invalid_request"})), {}, 1),
        ("expire tokens", (), {"refresh_tokens": "none"}, 1),
        ("forget clients", (), {}, 2),
        ("forget clients", (), {"refresh_tokens": "none"}, 2),
    ],
)
async def test_a_dead_grant_leads_to_one_new_sign_in(effect, triggers, settings, registrations):
    async with protected(triggers, **settings) as server, server.client(revision=LEGACY) as client:
        for _ in range(3):
            before = await server.count("token")
            await server.cause(effect)
            await asyncio.gather(read(client), read(client))
            assert await server.count("token") == [before[0] + 1]
        assert await server.count("register") == [1 + 3 * (registrations - 1)]


@pytest.mark.rule("c.auth-credentials")
async def test_nothing_of_one_issuer_goes_to_the_next():
    async with protected(origins=2, auth_methods=["client_secret_post"]) as server:
        known = {"client_id": CONFIDENTIAL_CLIENT, "client_secret": CONFIDENTIAL_SECRET}
        async with server.client() as client, server.client(**known, issuer=server.issuer) as bound:
            await server.cause("change issuer")
            await read(client)
            with pytest.raises(SignInError, match="the client id is for the issuer"):
                await read(bound)
        steps = await server.events("register", "token", "refresh")
        at_second = [(e["event"], e["carried"]) for e in steps if e["origin"] == 1]
        carried = [{"label": n, "in": "body", "misplaced": False} for n in ("code-3", "secret-2")]
        assert at_second == [("oauth/register", []), ("oauth/token", carried)]
        assert await server.broken() == []


@pytest.mark.rule("c.auth-scope", "c.auth-scope-union")
async def test_a_step_up_keeps_the_earlier_scopes():
    only_new = Header(
        "WWW-Authenticate", f'Bearer error="insufficient_scope", scope="write", {NAMED}'
    )
    triggers = always(CHALLENGE, only_new, when={"oauth status": 403})
    async with protected(triggers, step_up=WRITE) as server, server.client() as client:
        await asyncio.gather(client.call_tool(*TASK), client.call_tool(*TASK), read(client))
        asked = [event["requested_scopes"] for event in await server.events("authorize")]
        assert asked == [["mcp"], ["mcp", "write"]]


async def test_a_scope_that_is_never_granted_is_asked_for_twice():
    async with protected(step_up=WRITE, withheld_scopes=["write"]) as server:
        async with server.client() as client:
            for _ in range(4):
                with pytest.raises(SignInError, match="has not helped") as refusal:
                    await client.call_tool(*TASK)
                await read(client)
        assert (refusal.value.status, await server.count("authorize")) == (403, [3])


async def test_a_token_that_is_never_accepted_ends_the_sign_ins():
    refused = always(ANSWER, Respond(401, headers={"WWW-Authenticate": "Bearer"}))
    async with protected(refused) as server, server.client() as client:
        for _ in range(4):
            with pytest.raises(SignInError, match="has not helped"):
                await read(client)
        assert await server.count("authorize") == [3]


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
async def test_a_subscription_outlives_its_token(revision):
    async with protected() as server, server.client(revision=revision) as client:
        async with aclosing(follow(client, [SPRINT])) as readings:
            await anext(readings)
            await server.cause("expire tokens")
            await server.cause("end streams")
            assert (await anext(readings)).is_repeat
            await server.cause("expire tokens")
            await server.run.state.override(SPRINT, {"text": "new"})
            while (reading := await anext(readings)).is_repeat:
                pass
            assert reading.text == "new"
            assert await server.run.store.subscribers(SPRINT, SHARED) == 1
        assert await server.count("authorize", "refresh") == [1, 2]


async def test_the_time_in_the_browser_counts_against_no_timeout():
    async def slowly(url):
        await asyncio.sleep(1.2)
        return await without_browser(url)

    async with protected() as server, server.client(authorize=slowly, timeout=1) as client:
        assert client.modern


async def test_the_browser_comes_back_to_a_loopback_port(monkeypatch, capsys):
    opened, loop = asyncio.Queue(), asyncio.get_running_loop()
    monkeypatch.setattr(
        browser, "_open", lambda url: loop.call_soon_threadsafe(opened.put_nowait, url)
    )

    async def user():
        while True:
            callback = await without_browser(await opened.get())
            await without_browser(re.sub("code=\\w+&state=", "code=planted&state=x", callback))
            await without_browser(callback)

    async with protected() as server:
        visits = asyncio.create_task(user())
        async with server.client(authorize=None) as client:
            await server.cause("revoke tokens")
            await read(client)
        visits.cancel()
        assert await server.count("register", "token") == [1, 2]
    assert capsys.readouterr().err.count(f"{server.issuer}/authorize?") == 2


async def test_metadata_that_is_gone_for_a_while_signs_nobody_out():
    triggers = once(RESOURCE_METADATA) + always(RESOURCE_METADATA, Respond(404))
    triggers += challenge("Bearer")
    settings = {"origins": 2, "issuer_at": 1}
    async with protected(triggers, **settings) as server:
        async with server.client() as client:
            await server.cause("expire tokens")
            await read(client)
        assert await server.count("authorize", "refresh") == [1, 1]


async def test_a_sign_in_that_fails_for_the_get_stream_fails_no_request():
    """Only the GET needs a token here, and the user denies it."""
    denied = always(AUTHORIZE, RedirectParameter("error", "access_denied"), First(Pause(0.05)))
    methods = ["initialize", "notifications/initialized", "resources/read"]
    async with protected(denied, open_methods=methods) as server:
        async with server.client(revision=LEGACY) as client:
            while await server.count("challenge") < [3]:
                await read(client)
        assert await server.count("authorize") == [2]
