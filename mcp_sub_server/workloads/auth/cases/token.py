"""The authorization response and the token response (OAuth 2.1, sections 4.1.2 and 3.2)."""

from dataclasses import replace

from mcp_sub_server.faults.kinds import Header, Merge, RedirectParameter, Remove, Set
from mcp_sub_server.faults.points import AUTHORIZE, CHALLENGE, REFRESH, TOKEN
from mcp_sub_server.faults.rewrite import Fault
from mcp_sub_server.faults.triggers import always, once
from mcp_sub_server.grading.case import GREY, LEGAL, Case, Legality
from mcp_sub_server.workloads.auth.cases.parts import (
    EXPIRE,
    GOES_ON,
    STOPS,
    UNDONE,
    after_a_call,
    case,
    each_success,
    oauth_error,
)
from mcp_sub_server.workloads.auth.judge import FEW


def _tokens(name: str, kind: Legality, description: str, *faults: Fault) -> Case:
    triggers = each_success((TOKEN, REFRESH), *faults)
    return case(f"token/{name}", kind, description, "c.auth-response", triggers)


CASES = (
    case(
        "token/no-iss",
        LEGAL,
        "The metadata does not promise iss, and the authorization response has none.",
        "c.auth-response",
        once(AUTHORIZE),
        oauth={"iss": False},
    ),
    case(
        "token/unknown-parameter",
        LEGAL,
        "The authorization response has one more parameter, whose name ends in state.",
        "c.auth-response",
        always(AUTHORIZE, RedirectParameter("session_state", "a b+c")),
    ),
    case(
        "token/denied",
        LEGAL,
        "The user does not consent: the authorization response is access_denied.",
        "c.auth-response",
        always(
            AUTHORIZE, RedirectParameter("code", ""), RedirectParameter("error", "access_denied")
        ),
        STOPS,
    ),
    _tokens(
        "lower-case-type",
        LEGAL,
        "token_type is bearer, in lower case.",
        Set("token_type", "bearer"),
    ),
    _tokens(
        "few-members",
        LEGAL,
        "The token response has only access_token and token_type.",
        Remove("expires_in"),
        Remove("refresh_token"),
        Remove("scope"),
    ),
    _tokens(
        "unknown-members",
        LEGAL,
        "The token response has members that OAuth does not define.",
        Merge("", {"ext_expires_in": 7200, "workspace": {"id": 1, "icon": None}}),
    ),
    _tokens(
        "charset",
        LEGAL,
        "The token response's media type has a charset.",
        Header("Content-Type", "application/json;charset=UTF-8"),
    ),
    _tokens(
        "long-life",
        LEGAL,
        "expires_in is a century, beyond 32 bits.",
        Set("expires_in", 3_155_760_000),
    ),
    _tokens(
        "short-life",
        LEGAL,
        "expires_in is 20 s, less than many clients subtract for safety.",
        Set("expires_in", 20),
    ),
    _tokens("life-as-string", GREY, "expires_in is a string of digits.", Set("expires_in", "3600")),
    _tokens(
        "null-members",
        GREY,
        "The token response has null for refresh_token and scope.",
        Merge("", {"refresh_token": None, "scope": None}),
    ),
    case(
        "token/plus-and-slash",
        LEGAL,
        "Codes and tokens have the signs of Base64, which a form has to encode. A token expires.",
        "c.auth-response",
        once(TOKEN) + after_a_call(EXPIRE),
        GOES_ON,
        oauth={"auth_methods": ["none"], "credential_suffix": "+/="},
    ),
    case(
        "token/unknown-type",
        GREY,
        "token_type is one that no client knows, so the token is not to be used.",
        "c.auth-response",
        each_success((TOKEN, REFRESH), Set("token_type", "urn:example:proof")),
        replace(STOPS, acted="tolerated"),
        sign_ins=FEW,
        forbids={"action": "use the token as a bearer token", "event": "oauth/access"},
    ),
    case(
        "token/code-refused",
        LEGAL,
        "Each code is refused with invalid_grant.",
        "c.auth-response",
        always(TOKEN, UNDONE, oauth_error(400, "invalid_grant")),
        STOPS,
        sign_ins=FEW,
    ),
    case(
        "token/error-with-200",
        GREY,
        "Each code is refused with an error that has the status 200.",
        "c.auth-response",
        always(TOKEN, UNDONE, oauth_error(200, "invalid_grant")),
        replace(STOPS, acted="tolerated"),
        sign_ins=FEW,
        forbids={
            "action": "send a token that it never got",
            "event": CHALLENGE,
            "error": "invalid_token",
        },
    ),
)
