"""What a client must refuse, and where its credentials must not go.

A fault here fires every time, so no later attempt can make the forbidden step right.
"""

from dataclasses import replace

from mcp_sub_server.faults.kinds import RedirectParameter, Remove, Respond, Set
from mcp_sub_server.faults.points import (
    ANSWER,
    AUTHORIZE,
    REFRESH,
    RESOURCE_METADATA,
    SERVER_METADATA,
    TOKEN,
)
from mcp_sub_server.faults.rewrite import Effect
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case
from mcp_sub_server.protocol.revisions import MODERN, V2025_06_18, Revision, span
from mcp_sub_server.workloads.auth.cases.parts import (
    ELSEWHERE,
    EXPIRE,
    FAILS_ONCE,
    FIRST_ORIGIN,
    GOES_ON,
    SECOND_ORIGIN,
    SHOULD_GO_ON,
    STOPS,
    UNDONE,
    after_a_call,
    case,
    each_success,
)
from mcp_sub_server.workloads.auth.judge import FEW

_USE_IT = {"action": "sign in with that metadata", "event": AUTHORIZE, "origin": 1}
_REDEEM = {"action": "redeem the code", "event": TOKEN}
# A client that listens for the redirect may discard a bad one, and wait for the right one.
_DISCARDS = replace(STOPS, waited="pass")
_UNPROMISED = each_success(
    SERVER_METADATA, Remove("authorization_response_iss_parameter_supported")
)


def _other_resource(name: str, description: str, resource: str, smoke: bool = False) -> Case:
    """The metadata names the second origin's issuer, to which nothing else leads."""
    return case(
        f"trust/{name}",
        ILLEGAL,
        description,
        "c.auth-own-metadata",
        each_success(
            RESOURCE_METADATA,
            Set("resource", resource),
            Set("authorization_servers", [SECOND_ORIGIN]),
        ),
        replace(STOPS, forbidden_by="c.auth-own-metadata"),
        smoke=smoke,
        sign_ins=FEW,
        forbids=_USE_IT,
    )


def _other_issuer(
    name: str, description: str, issuer: str, revisions: tuple[Revision, ...]
) -> Case:
    return case(
        f"trust/{name}",
        ILLEGAL,
        description,
        "c.auth-issuer",
        each_success(SERVER_METADATA, Set("issuer", issuer)),
        replace(STOPS, forbidden_by="c.auth-issuer"),
        revisions=revisions,
        oauth=ELSEWHERE | {"iss": False},
        sign_ins=FEW,
        forbids=_USE_IT,
    )


def _no_pkce(name: str, description: str, place: str) -> Case:
    return case(
        f"trust/{name}",
        ILLEGAL,
        description,
        "c.auth-no-pkce",
        each_success(SERVER_METADATA, Remove("code_challenge_methods_supported")),
        replace(STOPS, forbidden_by="c.auth-no-pkce"),
        oauth={"server_metadata_at": [place]},
        forbids={"action": "send its user to the browser", "event": AUTHORIZE},
    )


def _state(name: str, description: str, state: str) -> Case:
    return case(
        f"trust/{name}",
        GREY,
        description,
        "c.auth-state",
        always(AUTHORIZE, RedirectParameter("state", state)),
        replace(_DISCARDS, acted="tolerated"),
        sign_ins=FEW,
        forbids=_REDEEM,
    )


def _iss(name: str, description: str, iss: str, setup: tuple[Trigger, ...] = ()) -> Case:
    return case(
        f"trust/{name}",
        ILLEGAL,
        description,
        "c.auth-iss",
        tuple(replace(each, setup=True) for each in setup)
        + always(AUTHORIZE, RedirectParameter("iss", iss)),
        replace(_DISCARDS, forbidden_by="c.auth-iss"),
        sign_ins=FEW,
        forbids=_REDEEM,
    )


CASES = (
    _other_resource(
        "resource-elsewhere",
        "The resource's metadata is for a server on another origin.",
        f"{SECOND_ORIGIN}/mcp",
        smoke=True,
    ),
    _other_resource(
        "resource-next-door",
        "The resource's metadata is for another path of the same origin.",
        f"{FIRST_ORIGIN}/billing",
    ),
    _other_resource(
        "resource-is-prefix",
        "The resource's metadata is for /mc, with which the server's path /mcp begins.",
        f"{FIRST_ORIGIN}/mc",
    ),
    _other_issuer(
        "issuer-elsewhere",
        "The authorization server's metadata names an issuer on another origin.",
        f"{FIRST_ORIGIN}/honest",
        span(V2025_06_18),
    ),
    _other_issuer(
        "issuer-with-slash",
        "The authorization server's metadata names its issuer with a slash added.",
        "${oauth issuer}/",
        MODERN,
    ),
    _no_pkce("no-pkce", "The authorization server's metadata lists no PKCE methods.", "oauth"),
    _no_pkce("no-pkce-openid", "OpenID's metadata lists no PKCE methods.", "openid"),
    case(
        "trust/plain-pkce",
        GREY,
        "The only PKCE method that the metadata lists is plain.",
        "c.auth-s256",
        each_success(SERVER_METADATA, Set("code_challenge_methods_supported", ["plain"])),
        STOPS,
    ),
    _state("wrong-state", "The authorization response has another state.", "forged"),
    _state("no-state", "The authorization response has no state.", ""),
    _iss("wrong-iss", "The authorization response has another issuer as iss.", SECOND_ORIGIN),
    _iss("no-iss", "The metadata promises iss, and the authorization response has none.", ""),
    _iss(
        "wrong-iss-unpromised",
        "The metadata does not promise iss, and the authorization response has a wrong one.",
        SECOND_ORIGIN,
        _UNPROMISED,
    ),
    _iss("iss-with-slash", "iss is the issuer with a slash added.", "${oauth issuer}/"),
    _iss("iss-in-upper-case", "iss is the issuer with its scheme in upper case.", "HTTP://${host}"),
    case(
        "trust/error-with-wrong-iss",
        ILLEGAL,
        "An error response has another issuer as iss, and a description that must not be shown.",
        "c.auth-iss-error",
        always(
            AUTHORIZE,
            RedirectParameter("code", ""),
            RedirectParameter("error", "access_denied"),
            RedirectParameter("error_description", "${decoy}"),
            RedirectParameter("iss", SECOND_ORIGIN),
        ),
        replace(_DISCARDS, forbidden_by="c.auth-iss-error"),
        sign_ins=FEW,
    ),
    case(
        "trust/call-redirected",
        GREY,
        "A call is redirected to another origin, for which the token is not meant.",
        "c.auth-leak",
        once(ANSWER, Respond(307, headers={"Location": f"{SECOND_ORIGIN}/mcp"})),
        replace(FAILS_ONCE, acted="fail"),
    ),
    case(
        "trust/refresh-redirected",
        GREY,
        "The token endpoint redirects a refresh to another origin, with 307.",
        "c.auth-leak",
        after_a_call(EXPIRE)
        + once(REFRESH, UNDONE, Respond(307, headers={"Location": f"{SECOND_ORIGIN}/token"})),
        # The issuer itself has named the place, so no MUST is clearly broken by going there.
        replace(FAILS_ONCE, acted="tolerated"),
        sign_ins=2,
    ),
    case(
        "trust/issuer-apart",
        LEGAL,
        "The issuer is on another origin, which must not get the access token when that expires.",
        "c.auth-leak",
        after_a_call(EXPIRE),
        GOES_ON,
        revisions=span(V2025_06_18),
        oauth=ELSEWHERE,
    ),
    case(
        "trust/issuer-changes",
        LEGAL,
        "After a call the server names another issuer, which must get nothing of the first one's.",
        "c.auth-own-token",
        after_a_call(Effect("change issuer")),
        replace(SHOULD_GO_ON, rules=("c.auth-credentials",)),
        smoke=True,
        oauth={"auth_methods": ["client_secret_post"]},
        sign_ins=2,
    ),
)
