"""Credentials stay out of all that is made from a record, and nothing else is touched."""

import json
import shlex
from urllib.parse import quote

import pytest

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.headers import encode_value
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.trace import records, redaction
from mcp_sub_server.trace.log import printable, wire_lines
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import redact, redact_command, redact_url
from tests.support.wire import MODERN, Peer

TOKEN = "S3CRETaaa111bbb222"


def request(target="/mcp", headers=(), body=b""):
    fields = {"verb": "POST", "target": target, "http": "1.1", "headers": headers}
    return Record(1, 1.5, "request", 7, fields, body)


def response(*lines):
    head = "\r\n".join(["HTTP/1.1 200 OK", *lines, "", ""])
    return Record(2, 1.5, "out", 7, {"step": "head"}, head.encode("latin-1"))


def shown(record):
    return records.dump("a", [record]).decode() + "\n".join(wire_lines(record))


@pytest.mark.parametrize(
    "name",
    [
        *("token", "%74oken", "access%5Ftoken", "%41PI%2dKEY", "x" * 100 + "token", "apiKey"),
        *("code", "c%6Fde", "authCode", "code_verifier", "key", "sig", "X-Amz-Signature", "pwd"),
        *("pat", "appkey", "appid", "config"),
    ],
)
def test_a_secret_parameter(name):
    record = request(f"/mcp?sessionId=1&{name}=s3cret&transport=sse")
    assert record.to_json()["target"] == f"/mcp?sessionId=1&{name}=[redacted]&transport=sse"
    assert "s3cret" not in shown(record)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:p@ss@host/a@b?c=d@e", "https://[redacted]@host/a@b?c=[redacted]"),
        ("/cb#access_token=s3cret&scope=a", "/cb#access_token=[redacted]&scope=a"),
        ("/a?redirect_uri=%2Fb%3Ftoken%3Ds3cret&scope=a", "/a?redirect_uri=[redacted]&scope=a"),
        ("/a?session_id=7&sid=8&redirect_uri=http%3A%2F%2Flocalhost%2Fcb&empty=", None),
    ],
)
def test_urls(url, expected):
    assert redact_url(url) == (expected or url)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *[
            (name, "s3cret", "[redacted]")
            for name in ("Authorization", "Proxy-Authorization", "cookie", "Set-Cookie", "X-Auth")
        ],
        *[(name, "s3cret", "[redacted]") for name in ("X-GitHub-PAT", "X-Authkey", "Mcp-Other")],
        ("X-Tenant", "open sesame", "[redacted]"),
        ("User-Agent", "a Bearer s3cret", "a Bearer [redacted]"),
        ("Content-Type", "text/plain;charset=utf-8", None),
        ("Referer", "http://localhost/?token=s3cret", "http://localhost/?token=[redacted]"),
        ("Location", "//me:s3cret@a/?code=s3cret", "//[redacted]@a/?code=[redacted]"),
        ("WWW-Authenticate", 'Bearer error="invalid_token"', None),
        ("Access-Control-Allow-Credentials", "true", None),
        ("Mcp-Param-Country-Code", "NZ", None),
        ("Mcp-Name", "db://rows?key=1", None),
        ("Accept", "ÿ", None),
    ],
)
def test_headers_in_both_directions(name, value, expected):
    sent = request(headers=[(name.encode(), value.encode("latin-1"))])
    answered = response(f"{name}: {value}", "Vary: Origin")
    assert sent.to_json()["headers"] == [[name, expected or value]]
    assert answered.shown_data == response(f"{name}: {expected or value}", "Vary: Origin").data
    assert "s3cret" not in shown(sent) + shown(answered)


@pytest.mark.parametrize("step", ["endpoint", "raw"])
def test_the_endpoint_event_is_redacted_as_a_url(step):
    stream = b'event: endpoint\r\ndata: /m?id=1&token=%b\r\n\r\ndata: {"uri":"a://b?token=1"}\n\n'
    record = Record(1, 1.5, "out", 7, {"step": step}, stream % b"s3cret")
    assert record.shown_data == stream % b"[redacted]"


def out(data):
    return Record(3, 1.5, "out", 7, {"step": "raw"}, data)


def send_token(token=TOKEN):
    request(headers=[("Authorization", f"Bearer {token}")]).to_json()


def test_what_was_hidden_once_is_hidden_wherever_it_turns_up():
    echoes = [
        Record(1, 1.5, "output", 0, {"stream": "stderr", "message": TOKEN}, TOKEN.encode()),
        request(f"/{TOKEN}", [("Referer", TOKEN), ("X-Other", TOKEN)], TOKEN.encode()),
        response(f'WWW-Authenticate: Bearer error_description="{TOKEN} has expired"'),
        Record(4, 1.5, "event", 7, {"event": "subscriptions/listen", "uris": [f"a://{TOKEN}"]}),
        out(f"no such key as {TOKEN}".encode()),
    ]
    assert "S3CRET" not in records.dump("a", echoes).decode() + printable(TOKEN)
    assert echoes[-1].shown_data == b"no such key as " + b"X" * len(TOKEN)


@pytest.mark.parametrize(
    "spell",
    [
        *(json.dumps, quote, shlex.quote),
        lambda text: json.dumps(text, ensure_ascii=False),
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text).replace("/", "\\/"),
        lambda text: quote(text, safe=""),
    ],
)
@pytest.mark.parametrize("password", ["open/sesame+now", "open'sesame-now"])
def test_other_spellings(spell, password):
    redact(json.dumps({"password": password}).encode())
    assert b"sesame" not in redact(spell(password).encode())


def test_json_stays_json():
    password = 'se"same\\é","a":"'
    message = {"password": password, "a": [password, json.dumps({"api_key": password})]}
    message |= {"b": "no 'token':", "c": {"token": {"type": "string"}}}
    sent = json.dumps(message).encode()
    hidden = redact(sent)
    assert len(hidden) == len(sent)
    assert b"same" not in hidden
    assert json.loads(hidden) | {"password": password, "a": message["a"]} == message


@pytest.mark.parametrize("cut", range(1, len(TOKEN)))
def test_no_more_than_five_characters_show_where_a_chunk_ends(cut):
    send_token()
    chunks = f"<{TOKEN[:cut]}", f"{TOKEN[cut:]}>"
    joined = b"".join(out(chunk.encode()).shown_data for chunk in chunks)
    assert joined.count(b"X") >= len(TOKEN) - 5


def test_a_quotation_that_was_shortened():
    send_token(TOKEN * 20)
    assert "S3CRET" not in printable(f"got {show(TOKEN * 20)} for it")


@pytest.mark.parametrize(
    "text",
    [
        '{"password":"s3cret"}',
        '{"arguments": {"API_KEY" : "s3cret"}}',
        "{'clientSecret': 's3cret'}",
        json.dumps('{"access_token":"s3cret"}'),
        "grant_type=a&refresh_token=s3cret&b=c",
        "sent Bearer s3cret",
        "GITHUB_TOKEN: s3cret",
        "postgres://me:s3cret@host/db",
    ],
)
def test_a_credential_in_a_body_or_on_stderr(text):
    assert redact(text.encode()).decode() == text.replace("s3cret", "XXXXXX")


@pytest.mark.parametrize(
    "token",
    ["a", "1234567890", "jsonrpc", "2026-07-28", "resources/read", "protocolVersion", "client-x1"],
)
def test_a_common_value_is_hidden_only_where_it_is_a_credential(token):
    send_token(token)
    request(headers=[("X-Other", "application/json")]).to_json()
    message = Peer(MODERN).request("resources/read", {"uri": "a://b", "n": 1234567890})
    for text in (json.dumps(message), "application/json", "client", "token=self.token"):
        assert redact(text.encode()).decode() == text


def test_values_that_tie_messages_together_are_kept():
    send_token()
    for name in ("id", "cursor", "nextCursor", "progressToken", "requestState"):
        sent = json.dumps({name: TOKEN}).encode()
        assert redact(sent) == sent
    headers = [["Mcp-Session-Id", TOKEN], ["Last-Event-ID", TOKEN]]
    assert request(headers=headers).to_json()["headers"] == headers
    assert redact(f"id: {TOKEN}\n".encode()) == f"id: {TOKEN}\n".encode()


def test_an_endpoint_keeps_its_session_but_no_parameter_that_was_hidden_before():
    assert redact_url(f"/sse?config={TOKEN}") == "/sse?config=[redacted]"
    endpoint = "/messages/?s=a1b2c3d4e5&config={}&token={}"
    assert redact_url(endpoint.format(TOKEN, "a")) == endpoint.format("[redacted]", "[redacted]")


def test_the_table_is_bounded_and_a_flood_does_not_push_out_a_token():
    send_token()
    for number in range(5 * redaction.MAX_REMEMBERED):
        response(f"X-Ray: ray{number:08}").to_json()
    assert len(redaction._remembered.spellings) == redaction.MAX_REMEMBERED + 1
    assert redact(TOKEN.encode()) == b"X" * len(TOKEN)


@pytest.mark.parametrize("password", ["abc", TOKEN, "pässwörd 1"])
@pytest.mark.parametrize(("region", "broken"), [("eu", []), ("us", ["c.headers"])])
def test_a_saved_trace_checks_as_the_live_one(password, region, broken):
    properties = {
        "password": {"type": "string", "x-mcp-header": "Login"},
        "region": {"type": "string", "x-mcp-header": "Region"},
    }
    tool = {"name": "a", "inputSchema": {"type": "object", "properties": properties}}
    tool["outputSchema"] = {"type": "object", "properties": {"token": {"pattern": "^t"}}}
    answer = {"content": [{"type": "text", "text": password}], "structuredContent": {"token": "t1"}}
    call = {"name": "a", "arguments": {"password": password, "region": "eu"}}
    mirrors = {"Name": "a", "Param-Login": encode_value(password), "Param-Region": region}
    listed = {"tools": [tool], "ttlMs": 0, "cacheScope": "public"}
    server = {"name": "a", "version": "1"}
    live, peer = [], Peer(MODERN)
    for method, params, mirrored, result in (
        ("tools/list", {}, {}, listed),
        ("tools/call", call, mirrors, answer),
    ):
        asked = peer.request(method, params)
        mirrored = {"Protocol-Version": MODERN, "Method": method, **mirrored}
        headers = [(f"Mcp-{name}", value) for name, value in mirrored.items()]
        headers += [("Accept", "application/json, text/event-stream")]
        headers += [("Content-Type", "application/json")]
        result = {"resultType": "complete", "_meta": {meta.SERVER_INFO: server}, **result}
        body = json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}).encode()
        live += [
            request(headers=headers, body=json.dumps(asked).encode()),
            response("Content-Type: application/json", f"Content-Length: {len(body)}"),
            out(body),
        ]
    live = [record._replace(n=at + 1, wire=at // 3 + 1) for at, record in enumerate(live)]

    def judged(trace):
        return [(one.status, [each.rule for each in one.problems]) for one in check_trace(trace)]

    before = judged(live)
    text = records.dump("a", live).decode()
    assert before == judged(live) == judged(records.load(text)["a"])
    assert [rule for _, rules in before for rule in rules] == broken
    assert text.count(encode_value(password)) == (password == "abc")  # the echo of a short word


@pytest.mark.parametrize(
    "words",
    [
        "env API_KEY={} python caller.py",
        "caller --token {} --verbose",
        "caller --api-key={}",
        "caller --password '{} sesame'",
        "env 'PASSWORD={} sesame' caller",
        "sh -c 'GITHUB_PAT={} caller --verbose'",
        "--via 'bridge --header \"Authorization: Bearer {}\" {{url}}'",
        "caller -H 'X-Api-Key: {}'",
        "caller https://me:{}@host/mcp",
        "caller 'https://host/mcp?config={}'",
        "caller https://host/s/{}/mcp",
        'caller \'{{"apiKey": "{}"}}\'',
    ],
)
@pytest.mark.parametrize("secret", ["qq", TOKEN])
def test_a_command_line(words, secret):
    given = ["fuzz", *shlex.split(words.format(secret))]
    redaction.remember_given(given, {})
    shown = redact_command(shlex.join(given))
    assert secret not in shown
    assert "sesame" not in shown
    assert len(shlex.split(shown)) == len(given)
    assert ("--verbose" in shown) == ("--verbose" in words)
    assert (printable(secret) == secret) == (secret == "qq")


def test_a_command_with_no_credential_is_unchanged():
    line = (
        "mcp-sub-server fuzz --cases jsonrpc/progress-token --revision 2025-11-25 -- env DEBUG=1 "
        "PYTHONPATH=/tmp/a1b2c3d4e5 caller --no-auth a.py --max-tokens 5 --token-file t '{url}'"
    )
    redaction.remember_given(shlex.split(line), {"PWD": "/tmp/a1b2c3d4e5"})
    assert redact_command(line) == line
