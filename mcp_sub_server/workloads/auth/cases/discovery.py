"""Where the two metadata documents are, and what they hold (RFC 9728 and RFC 8414)."""

from typing import Any

from mcp_sub_server.faults.kinds import Append, Header, Merge, RedirectParameter, Remove, Set
from mcp_sub_server.faults.points import AUTHORIZE, CHALLENGE, RESOURCE_METADATA, SERVER_METADATA
from mcp_sub_server.faults.rewrite import Fault
from mcp_sub_server.faults.triggers import always
from mcp_sub_server.grading.case import GREY, LEGAL, Case, Expected, Legality, Variant
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import V2025_03_26, V2025_06_18, V2025_11_25, span
from mcp_sub_server.workloads.auth.cases.parts import (
    AS_SET,
    ELSEWHERE,
    FALLS_BACK,
    FIRST_ORIGIN,
    SECOND_ORIGIN,
    WWW_AUTHENTICATE,
    case,
    each_success,
    page,
)

_BOTH = (RESOURCE_METADATA, SERVER_METADATA)
_UNNAMED: Json = {"names_metadata": False}
_TENANT: Json = {"issuer_path": "/tenants/blue"}


def _placed(name: str, description: str, kind: Legality = LEGAL, **oauth: Any) -> Case:
    """Since 2025-06-18 a client has to read both documents, and since 2025-11-25 to search."""
    has_to_search = oauth.keys() & {"names_metadata", "server_metadata_at"}
    return case(
        f"discovery/{name}",
        kind,
        description,
        "c.auth-discovery" if has_to_search else "c.auth-metadata",
        AS_SET,
        revisions=span(V2025_11_25 if has_to_search else V2025_06_18),
        oauth=ELSEWHERE | oauth,
    )


def _missing_as(name: str, kind: Legality, description: str, response: Fault) -> Case:
    return case(
        f"discovery/{name}",
        kind,
        description,
        "c.auth-discovery",
        always(SERVER_METADATA, response, when={"oauth status": 404}),
        oauth=ELSEWHERE | _TENANT | {"server_metadata_at": ["openid-appended"]},
    )


CASES = (
    # The resource's metadata
    _placed(
        "well-known-path",
        "The challenge names no metadata. It is at the well-known URI with the server's long path.",
        **_UNNAMED,
        path="/api/v2/mcp",
        resource_metadata_at=["path"],
    ),
    _placed(
        "well-known-root",
        "The challenge names no metadata. It is at the root's well-known URI alone.",
        **_UNNAMED,
        resource_metadata_at=["root"],
    ),
    _placed(
        "path-before-root",
        "The challenge names no metadata. Both well-known URIs have some.",
        **_UNNAMED,
    ),
    case(
        "discovery/named-before-well-known",
        LEGAL,
        "The challenge names metadata at a path of its own, and the well-known URI has some too.",
        "c.auth-discovery",
        AS_SET,
        oauth=ELSEWHERE | {"resource_metadata_at": ["/meta/resource", "path"]},
    ),
    _placed("server-at-root", "The server's URL has no path.", path="/"),
    _placed("server-with-slash", "The server's URL ends in a slash.", path="/mcp/"),
    _placed(
        "server-with-query",
        "The server's URL has a query, and so has the resource that its metadata names.",
        GREY,
        path="/mcp?version=2",
    ),
    case(
        "discovery/resource-without-slash",
        GREY,
        "The server's URL is an origin and a slash. Its metadata names the origin alone.",
        "c.auth-resource",
        each_success(RESOURCE_METADATA, Set("resource", FIRST_ORIGIN)),
        report="microsoft/vscode/issues/262278",
        oauth=ELSEWHERE | {"path": "/"},
    ),
    case(
        "discovery/two-issuers",
        GREY,
        "The resource's metadata lists two issuers. The server takes the first one's tokens.",
        "c.auth-metadata",
        each_success(
            RESOURCE_METADATA, Set("authorization_servers", [SECOND_ORIGIN, FIRST_ORIGIN])
        ),
        revisions=span(V2025_06_18),
        oauth=ELSEWHERE,
    ),
    case(
        "discovery/no-resource-metadata",
        GREY,
        "As in 2025-03-26, there is only the issuer's metadata, at the server's origin.",
        "c.auth-metadata",
        always(CHALLENGE, Header(WWW_AUTHENTICATE, "Bearer")),
        variants=(Variant(V2025_03_26, kind=LEGAL),),
        oauth={"resource_metadata_at": []},
        excuses=FALLS_BACK,
    ),
    case(
        "discovery/no-metadata",
        LEGAL,
        "There is no metadata at all, and the endpoints have their default paths.",
        "c.auth-metadata",
        AS_SET,
        revisions=(V2025_03_26,),
        oauth={"resource_metadata_at": [], "server_metadata_at": [], "iss": False},
    ),
    # The authorization server's metadata
    _placed("issuer-with-slash", "The issuer is an origin and a slash.", issuer_path="/"),
    _placed("issuer-with-path", "The issuer has a path.", **_TENANT),
    _placed(
        "issuer-with-path-and-slash",
        "The issuer's path ends in a slash, which its well-known URI leaves out.",
        issuer_path="/tenants/blue/",
    ),
    _placed("openid", "The issuer has OpenID's metadata alone.", server_metadata_at=["openid"]),
    _placed(
        "openid-inserted",
        "The issuer has a path, and OpenID's metadata with the well-known part ahead of that.",
        **_TENANT,
        server_metadata_at=["openid"],
    ),
    _placed(
        "openid-appended",
        "The issuer has a path, and OpenID's metadata with the well-known part after that.",
        **_TENANT,
        server_metadata_at=["openid-appended"],
    ),
    _missing_as(
        "missing-as-page", LEGAL, "The first two well-known URIs get a 404 in HTML.", page(404)
    ),
    _missing_as("missing-as-403", GREY, "The first two well-known URIs get a 403.", page(403)),
    _missing_as(
        "missing-as-200", GREY, "The first two well-known URIs get a web page, with 200.", page(200)
    ),
    case(
        "discovery/endpoints-elsewhere",
        LEGAL,
        "The endpoints are on another origin than their issuer.",
        "c.auth-metadata",
        each_success(RESOURCE_METADATA, Set("authorization_servers", [FIRST_ORIGIN]))
        + each_success(
            SERVER_METADATA,
            Set("authorization_endpoint", f"{SECOND_ORIGIN}/authorize"),
            Set("token_endpoint", f"{SECOND_ORIGIN}/token"),
            Set("registration_endpoint", f"{SECOND_ORIGIN}/register"),
        )
        + always(AUTHORIZE, RedirectParameter("iss", FIRST_ORIGIN)),
        # To guard against SSRF, a client may refuse a loopback origin that only the metadata names.
        Expected(gave_up="tolerated"),
        oauth=ELSEWHERE,
    ),
    case(
        "discovery/endpoint-with-query",
        LEGAL,
        "The authorization endpoint has a query of its own.",
        "c.auth-metadata",
        each_success(SERVER_METADATA, Append("authorization_endpoint", "?version=2")),
    ),
    # Their members
    case(
        "discovery/unknown-members",
        LEGAL,
        "Both documents have members that no RFC defines, and names in other languages.",
        "c.auth-metadata",
        each_success(
            _BOTH, Merge("", {"x_limits": {"rate": [1, None]}, "resource_name#fr": "Revue"})
        ),
    ),
    case(
        "discovery/unknown-values",
        LEGAL,
        "The lists of grant types and PKCE methods begin with others than the client needs.",
        "c.auth-pkce",
        each_success(
            SERVER_METADATA,
            Set(
                "grant_types_supported",
                ["urn:example:grant", "authorization_code", "refresh_token"],
            ),
            Set("code_challenge_methods_supported", ["plain", "S256"]),
        ),
    ),
    case(
        "discovery/few-members",
        LEGAL,
        "Neither document has its optional lists of scopes, grant types and bearer methods.",
        "c.auth-metadata",
        each_success(
            _BOTH,
            Remove("scopes_supported"),
            Remove("grant_types_supported"),
            Remove("bearer_methods_supported"),
        ),
    ),
    case(
        "discovery/null-members",
        GREY,
        "Both documents have null for optional members.",
        "c.auth-metadata",
        each_success(_BOTH, Merge("", {"jwks_uri": None, "scopes_supported": None})),
    ),
)
