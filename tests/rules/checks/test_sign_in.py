"""A correct sign-in as a tap records it, and each way to spoil one."""

import json
from urllib.parse import urlencode

import pytest

from mcp_sub_server.rules.captures import har
from mcp_sub_server.rules.engine import findings
from mcp_sub_server.trace import records
from mcp_sub_server.web.viewer.reading import read
from tests.rules.frames import handshake
from tests.rules.traces import IN_SESSION, JSON, POSTING, Trace, broken, session

SERVER, ISSUER, BACK = "https://mcp.test/mcp", "https://as.test/t", "http://localhost:1/back"
NAMED = "https://mcp.test/meta"
META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
META["io.modelcontextprotocol/clientCapabilities"] = {}
META["io.modelcontextprotocol/clientInfo"] = {"name": "test", "version": "1"}
PROBE = {"jsonrpc": "2.0", "id": 1, "method": "server/discover", "params": {"_meta": META}}
PROBING = POSTING | {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "server/discover"}


def exchanges(revision=None, challenge='scope="read"', status=401, skip=(), **changes):
    """Each as its verb, URL, headers and body, and the status, headers and body of its response."""

    def changed(name, **members):
        return {k: v for k, v in (members | changes.get(name, {})).items() if v is not None}

    def get(url, document):  # the official SDKs send this header, but it is no MCP request
        return "GET", url, {"MCP-Protocol-Version": "2025-11-25"}, "", 200, JSON, document

    hello = handshake()[0]
    hello = {**hello, "params": {**hello["params"], "protocolVersion": revision}}
    refused = (POSTING, json.dumps(hello)) if revision else (PROBING, json.dumps(PROBE))
    header = {"WWW-Authenticate": f'Bearer resource_metadata="{NAMED}", {challenge}'}
    resource = changed("resource", resource=SERVER, authorization_servers=[ISSUER])
    metadata = changed(
        "metadata",
        issuer=ISSUER,
        authorization_endpoint="https://as.test/a",
        registration_endpoint="https://as.test/reg",
        code_challenge_methods_supported=["S256"],
        authorization_response_iss_parameter_supported=True,
        client_id_metadata_document_supported=True,
    )
    register = json.dumps(changed("register", redirect_uris=[BACK], application_type="native"))
    query = {"response_type": "code", "client_id": "c", "redirect_uri": BACK, "scope": "read"}
    query |= {"code_challenge": "x", "code_challenge_method": "S256", "state": "7hw8k2m9x4"}
    query = urlencode(changed("authorize", **query, resource=SERVER))
    response = urlencode(changed("response", code="hush", state="7hw8k2m9x4", iss=ISSUER))
    form = {"grant_type": "authorization_code", "code": "hush", "code_verifier": "quiet"}
    form = urlencode(changed("token", **form, resource=SERVER))
    place = changes.get("place", "/.well-known/oauth-authorization-server/t")
    steps = {
        "mcp": ("POST", SERVER, *refused, status, header, None),
        "resource": get(changes.get("named", NAMED), resource),
        "metadata": get(f"https://as.test{place}", metadata),
        "register": (
            "POST",
            "https://as.test/reg",
            JSON,
            register,
            201,
            JSON,
            {"client_id": "c", "redirect_uris": [BACK]},
        ),
        "authorize": (
            "GET",
            f"https://as.test/a?{query}",
            {},
            "",
            302,
            {"Location": f"{BACK}?{response}"},
            None,
        ),
        "token": ("POST", "https://as.test/x", {}, form, 200, JSON, {"access_token": "shh"}),
    }
    return [step for name, step in steps.items() if name not in skip]


def traced(steps, trace=None):
    trace = trace or Trace()
    for verb, url, headers, body, status, response_headers, document in steps:
        host, _, target = url.removeprefix("https://").partition("/")
        wire = trace.request(verb, body.encode(), {"Host": host, **headers}, f"/{target}")
        trace.head(wire, status, response_headers)
        trace.out(wire, *([json.dumps(document).encode()] if document else [])).close(wire)
    return trace


def both_sides(trace):
    """The same whether or not the trace has been redacted."""
    found = " ".join(broken(trace) + broken(trace, "server"))
    [trace.records] = records.load(records.dump("run", trace.records).decode()).values()
    assert " ".join(broken(trace) + broken(trace, "server")) == found
    return found


OTHER_ISS, WRONG_ISSUER = {"iss": f"{ISSUER}/"}, {"issuer": f"{ISSUER}/"}
NO_PKCE = {"code_challenge_methods_supported": None}
SPOILT = [
    ("", {}),
    ("c.auth-discovery", {"place": "/t/.well-known/openid-configuration"}),
    ("c.auth-discovery", {"named": "https://mcp.test/.well-known/oauth-protected-resource"}),
    ("c.auth-issuer auth.server-metadata", {"metadata": WRONG_ISSUER, "response": OTHER_ISS}),
    (
        "auth.server-metadata",
        {"metadata": WRONG_ISSUER, "skip": ("register", "authorize", "token")},
    ),
    ("auth.resource-metadata", {"resource": {"authorization_servers": None}}),
    ("c.auth-app-type", {"register": {"application_type": None}}),
    ("", {"register": {"application_type": None}, "revision": "2025-11-25"}),
    ("c.auth-redirect", {"register": {"redirect_uris": [BACK, "app://back"]}}),
    ("c.auth-registered", {"authorize": {"redirect_uri": f"{BACK}/x"}}),
    ("", {"authorize": {"redirect_uri": "http://localhost:2/back"}}),
    ("c.auth-client-id", {"authorize": {"client_id": "https://client.test"}}),
    ("c.auth-no-pkce", {"metadata": NO_PKCE}),
    ("", {"metadata": NO_PKCE, "revision": "2025-06-18"}),
    ("c.auth-pkce", {"authorize": {"code_challenge": None}}),
    ("c.auth-pkce", {"token": {"code_verifier": None}}),
    ("c.auth-s256", {"authorize": {"code_challenge_method": "plain"}}),
    ("c.auth-state", {"authorize": {"state": None}}),
    ("c.auth-state", {"response": {"state": "other"}}),
    ("c.auth-iss auth.iss", {"response": OTHER_ISS}),
    ("c.auth-iss auth.iss", {"response": {"iss": None}}),
    ("auth.iss", {"response": OTHER_ISS, "skip": ["token"]}),
    ("c.auth-resource", {"token": {"resource": None}}),
    ("c.auth-resource", {"authorize": {"resource": "https://other.test/mcp"}}),
    ("", {"authorize": {"resource": "https://mcp.test"}}),
    ("", {"token": {"resource": None}, "revision": "2025-03-26"}),
    ("c.auth-scope", {"authorize": {"scope": "write"}}),
]


@pytest.mark.parametrize(("rules", "changes"), SPOILT)
def test_one_sign_in(rules, changes):
    assert both_sides(traced(exchanges(**changes))) == rules


def test_a_code_may_be_that_of_another_clients_valid_response():
    steps = exchanges(skip=["token"]) + exchanges(response=OTHER_ISS)
    assert broken(traced(steps)) == []


@pytest.mark.parametrize(("scope", "rules"), [("write", "c.auth-scope-union"), ("write read", "")])
def test_a_step_up(scope, rules):
    challenge = 'error="insufficient_scope", scope="write"'
    steps = exchanges() + exchanges(None, challenge, 403, authorize={"scope": scope})
    assert both_sides(traced(steps)) == rules


def test_a_client_id_at_the_next_issuer():
    moved = json.dumps(exchanges(skip=["register"])).replace("as.test", "next.test")
    assert both_sides(traced(exchanges() + json.loads(moved))) == "c.auth-credentials"


def test_where_the_token_goes():
    trace = traced(exchanges("2025-11-25"), session())
    trace.request("GET", headers=IN_SESSION | POSTING | {"Authorization": "Bearer shh"})
    assert broken(trace) == []
    trace.request("GET", headers=IN_SESSION | POSTING, target="/mcp?access_token=shh")
    assert both_sides(trace) == "c.auth-query c.auth-header"


def test_a_request_of_the_session_to_another_origin_needs_no_token():
    trace = traced(exchanges("2025-11-25"), session())
    here = IN_SESSION | POSTING | {"Host": "127.0.0.1:4001"}
    trace.request("GET", headers=here | {"Authorization": "Bearer shh"})
    trace.request("GET", headers=here | {"Host": "127.0.0.1:4002"})
    assert broken(trace) == []
    trace.request("GET", headers=here)
    assert both_sides(trace) == "c.auth-header"


def test_what_only_our_server_knows():
    trace = Trace()
    wire = trace.request("POST", b"grant_type=refresh_token&refresh_token=x", {}, "/token")
    carried = [{"label": "refresh-1", "in": "body", "misplaced": True}]
    trace.add("event", wire, event="oauth/refresh", presented_state="used", carried=carried)
    assert both_sides(trace) == "c.auth-leak c.auth-rotation"


def test_no_value_is_saved_however_ordinary_it_looks():
    saved = records.dump("run", traced(exchanges()).records)
    assert [word for word in (b"hush", b"quiet", b"shh") if word in saved] == []


def test_a_har_has_the_sign_in_at_the_servers_issuer_and_no_other():
    def entry(verb, url, headers, body, status, response_headers, document):
        def listed(pairs):
            return [{"name": name, "value": value} for name, value in pairs.items()]

        request = {
            "method": verb,
            "url": url,
            "headers": listed(headers),
            "postData": {"text": body},
        }
        content = {"text": json.dumps(document) if document else ""}
        return {
            "request": request,
            "response": {"status": status, "headers": listed(response_headers), "content": content},
        }

    unrelated = ("GET", "https://mail.test/a?response_type=code&client_id=m", {}, "", 302, {}, None)
    steps = [unrelated, *exchanges(response=OTHER_ISS)]
    [run] = har.read(json.dumps({"log": {"entries": [entry(*step) for step in steps]}}, indent=1))
    assert [finding.rule for finding in findings(run.records)] == ["c.auth-iss"]


def test_the_viewer_names_each_step():
    rows = [row for row in read(traced(exchanges()).records)["rows"] if not row["minor"]]
    assert [row["title"] for row in rows] == [
        *("server/discover", "401 challenge", "resource metadata", "resource metadata result"),
        *("issuer metadata", "issuer metadata result", "register", "register result"),
        *("authorize", "code", "token", "token result"),
    ]
