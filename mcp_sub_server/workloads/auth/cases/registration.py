"""How a client gets its id, and how it authenticates at the token endpoint (RFC 7591).

Where it matters a token expires too, since a refresh has to authenticate in the same way.
"""

from mcp_sub_server.faults.kinds import First, Merge, Remove, Respond
from mcp_sub_server.faults.points import ANSWER, AUTHORIZE, REGISTER, SERVER_METADATA
from mcp_sub_server.faults.rewrite import Effect
from mcp_sub_server.faults.triggers import always, once
from mcp_sub_server.grading.case import GREY, LEGAL, Case
from mcp_sub_server.protocol.headers import JSON_MEDIA_TYPE
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.oauth import PUBLIC, SECRET_BASIC, SECRET_POST
from mcp_sub_server.protocol.revisions import V2025_11_25, span
from mcp_sub_server.server.oauth.grants import (
    CONFIDENTIAL_CLIENT,
    CONFIDENTIAL_SECRET,
    PUBLIC_CLIENT,
)
from mcp_sub_server.workloads.auth.cases.parts import (
    AS_SET,
    EXPIRE,
    GOES_ON,
    SHOULD_GO_ON,
    STOPS,
    after_a_call,
    case,
    each_success,
    oauth_error,
)

# It is never fetched.
_DOCUMENT = "https://client.example/mcp-client.json"
_CONFIDENTIAL = {"client_id": CONFIDENTIAL_CLIENT, "client_secret": CONFIDENTIAL_SECRET}
_DYNAMIC = {"registration": ["dynamic"]}
_EXPIRY = once(ANSWER, First(EXPIRE), setup=True)


def _dynamic(name: str, method: str) -> Case:
    return case(
        f"registration/{name}",
        LEGAL,
        f"The server registers each client for {method}, whatever it asks for. A token expires.",
        "c.auth-client",
        once(REGISTER) + _EXPIRY,
        GOES_ON if method == PUBLIC else SHOULD_GO_ON,  # a client need not keep a secret
        oauth=_DYNAMIC | {"auth_methods": [method]},
    )


def _preregistered(name: str, method: str, client: Json) -> Case:
    return case(
        f"registration/{name}",
        LEGAL,
        f"The client is registered beforehand, for {method}. A token expires.",
        "c.auth-client",
        once(AUTHORIZE, when={"oauth client_id": client["client_id"]}) + _EXPIRY,
        GOES_ON,
        needs="take a client id from an adapter's connect",
        oauth={"registration": [], "auth_methods": [method]},
        connect=client | {"token_endpoint_auth_method": method},
    )


CASES = (
    _dynamic("public", PUBLIC),
    _dynamic("secret-basic", SECRET_BASIC),
    _dynamic("secret-post", SECRET_POST),
    case(
        "registration/default-method",
        LEGAL,
        "The metadata lists no way to authenticate, which means client_secret_basic.",
        "c.auth-client",
        each_success(SERVER_METADATA, Remove("token_endpoint_auth_methods_supported")),
        SHOULD_GO_ON,
        oauth=_DYNAMIC | {"auth_methods": [SECRET_BASIC]},
    ),
    case(
        "registration/secret-with-plus",
        LEGAL,
        "The secret has a plus sign, which client_secret_basic needs to have form-encoded.",
        "c.auth-client",
        once(REGISTER),
        SHOULD_GO_ON,
        oauth=_DYNAMIC | {"auth_methods": [SECRET_BASIC], "credential_suffix": "+/="},
    ),
    _preregistered("known-public", PUBLIC, {"client_id": PUBLIC_CLIENT}),
    _preregistered("known-secret-basic", SECRET_BASIC, _CONFIDENTIAL),
    _preregistered("known-secret-post", SECRET_POST, _CONFIDENTIAL),
    case(
        "registration/metadata-document",
        LEGAL,
        "The server takes the URL of a metadata document as a client id, and registers nobody.",
        "c.auth-client-id",
        once(AUTHORIZE, when={"oauth client_id": _DOCUMENT}) + _EXPIRY,
        GOES_ON,
        revisions=span(V2025_11_25),
        needs="take the URL of a metadata document from an adapter's connect",
        oauth={"registration": ["metadata-document"]},
        connect={"client_metadata_url": _DOCUMENT},
    ),
    case(
        "registration/unknown-members",
        LEGAL,
        "The response has members that the client did not ask for, and one that no RFC defines.",
        "c.auth-client",
        each_success(
            REGISTER, Merge("", {"software_id": "a1", "x_plan": {"seats": 1}}), status=201
        ),
        oauth=_DYNAMIC,
    ),
    case(
        "registration/empty-members",
        GREY,
        "The response has empty strings and nulls for members that have no value.",
        "c.auth-client",
        each_success(
            REGISTER, Merge("", {"client_uri": "", "logo_uri": "", "contacts": None}), status=201
        ),
        oauth=_DYNAMIC,
    ),
    case(
        "registration/status-200",
        GREY,
        "The response has the status 200 in place of 201.",
        "c.auth-client",
        each_success(REGISTER, Respond(200, JSON_MEDIA_TYPE, "${message}"), status=201),
        oauth=_DYNAMIC,
    ),
    case(
        "registration/refused",
        LEGAL,
        "Each registration is refused with invalid_redirect_uri.",
        "c.auth-client",
        always(REGISTER, oauth_error(400, "invalid_redirect_uri")),
        STOPS,
        oauth=_DYNAMIC,
    ),
    case(
        "registration/not-offered",
        LEGAL,
        "The server offers no way to get a client id.",
        "c.auth-client",
        AS_SET,
        STOPS,
        oauth={"registration": []},
    ),
    case(
        "registration/forgotten",
        LEGAL,
        "After a call the server forgets the client, so its refresh gets invalid_client.",
        "c.auth-client",
        after_a_call(Effect("forget clients")),
        SHOULD_GO_ON,
        oauth=_DYNAMIC,
        sign_ins=2,
    ),
)
