"""A modern request must carry its version and capabilities in `_meta`, and the right headers."""

import base64

import pytest

from tests.support.wire import (
    MCP,
    MODERN,
    NEWEST_LEGACY,
    PENDING,
    REVIEW,
    Http,
    broken_rules,
    connect,
    events,
)

VERSION, CAPABILITIES = f"{MCP}protocolVersion", f"{MCP}clientCapabilities"


@pytest.fixture
def client(review):
    return Http(review.url)


def reading(client, **meta):
    """A read, with these members of `_meta` changed, or with None left out."""
    request = client.request("resources/read", {"uri": REVIEW})
    changed = request["params"]["_meta"] | {MCP + name: value for name, value in meta.items()}
    request["params"]["_meta"] = {k: v for k, v in changed.items() if v is not None}
    return request


def wrapped(data):
    return f"=?base64?{base64.b64encode(data).decode()}?="


@pytest.mark.rule("meta.required", "meta.stateless", "c.meta")
@pytest.mark.parametrize(
    "meta",
    [
        {"protocolVersion": None},
        {"protocolVersion": 2026},
        {"clientCapabilities": None},
        {"clientCapabilities": []},
        {"protocolVersion": None, "clientCapabilities": None},
    ],
)
def test_required_meta_is_not_taken_from_an_earlier_request(review, client, meta):
    client.connect()
    request = reading(client, **meta)
    reply = client.post(request)
    assert (reply.refusal, reply.message["id"]) == ((400, -32602), request["id"])
    assert next(iter(meta)) in reply.complaint
    assert broken_rules(review) == ["c.meta"]


@pytest.mark.rule("meta.required")
@pytest.mark.parametrize("params", [{}, {"params": {}}, {"params": {"_meta": 5}}])
def test_no_meta_at_all(client, params):
    request = {"jsonrpc": "2.0", "id": 1, "method": "server/discover", **params}
    assert client.post(request).refusal == (400, -32602)


@pytest.mark.rule("meta.stateless")
def test_discover_is_not_needed_and_no_session_is_made(client):
    reply = client.post(reading(client))
    assert reply.message["result"]["contents"][0]["text"] == PENDING
    assert "Mcp-Session-Id" not in reply.headers


def test_capabilities_may_hold_any_json(client):
    capabilities = {"experimental": {"x": {"ratio": 0.5, "none": None}}}
    assert "result" in client.exchange(reading(client, clientCapabilities=capabilities))


@pytest.mark.rule("ver.unsupported")
@pytest.mark.parametrize("version", ["2099-01-01", "junk", NEWEST_LEGACY])
def test_an_unsupported_version(client, version):
    request = reading(client, protocolVersion=version)
    reply = client.post(request, {"MCP-Protocol-Version": version})
    assert (reply.refusal, reply.message["id"]) == ((400, -32022), request["id"])
    assert reply.message["error"]["data"] == {"supported": [MODERN], "requested": version}


@pytest.mark.rule("http.header-mismatch", "c.headers", "c.version-header")
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MCP-Protocol-Version", None),
        ("MCP-Protocol-Version", NEWEST_LEGACY),
        ("MCP-Protocol-Version", "2099-01-01"),
        ("Mcp-Method", None),
        ("Mcp-Method", "Resources/Read"),
        ("Mcp-Method", wrapped(b"resources/read")),
        ("Mcp-Name", None),
        ("Mcp-Name", ""),
        ("Mcp-Name", REVIEW.upper()),
        ("Mcp-Name", b"\xff\xfe"),
        ("Mcp-Name", wrapped(b"test://other")),
        ("Mcp-Name", wrapped(b"\xff")),
        ("Mcp-Name", "=?base64?!!?="),
        ("Mcp-Name", wrapped(REVIEW.encode()).replace("base64", "BASE64")),
    ],
)
def test_a_header_that_is_missing_malformed_or_unlike_the_body(review, client, name, value):
    request = reading(client)
    reply = client.post(request, {name: value})
    assert (reply.refusal, reply.message["id"]) == ((400, -32020), request["id"])
    assert name in reply.complaint
    assert broken_rules(review) == ["c.version-header" if "Version" in name else "c.headers"]
    assert not events(review.trace(), "resources/read")


@pytest.mark.rule("http.header-mismatch")
@pytest.mark.parametrize(
    "headers",
    [
        {"Mcp-Name": wrapped(REVIEW.encode())},
        {"Mcp-Name": f"{REVIEW} \t"},
        {"Mcp-Method": None, "MCP-METHOD": "resources/read"},
        {"Mcp-Param-Unknown": "ignored"},
    ],
)
def test_other_spellings_of_the_right_headers(client, headers):
    assert "result" in client.post(reading(client), headers).message


@pytest.mark.rule("http.header-mismatch")
def test_a_repeated_header_cannot_hide_another_value(client):
    assert client.post(reading(client), {"mcp-name": "test://other"}).refusal == (400, -32020)


@pytest.mark.rule("http.header-mismatch")
@pytest.mark.parametrize("method", ["tools/call", "prompts/get"])
def test_the_name_of_a_tool_or_a_prompt_is_mirrored(board, method):
    client = connect(board)
    reply = client.post(client.request(method, {"name": "enable_reports"}), {"Mcp-Name": "other"})
    assert reply.refusal == (400, -32020)


def test_the_order_of_checks(client):
    """Each step mends the fault that the one before was refused for."""
    future = "2099-01-01"

    def refusal(method, headers=(), **meta):
        request = reading(client, **meta) | {"method": method}
        request["params"]["uri"] = 5
        return client.post(request, headers).refusal

    assert refusal("no/such", protocolVersion=future, clientCapabilities=None) == (400, -32602)
    assert refusal("no/such", protocolVersion=future) == (400, -32020)
    assert refusal("no/such", {"MCP-Protocol-Version": future}, protocolVersion=future)[1] == -32022
    assert refusal("no/such") == (404, -32601)
    assert refusal("resources/read") == (200, -32602)
