"""Which scopes a client asks for, at first and in a step-up."""

from dataclasses import replace

from mcp_sub_server.faults.kinds import First, Header, RedirectParameter, Set
from mcp_sub_server.faults.points import (
    ANSWER,
    AUTHORIZE,
    CHALLENGE,
    RESOURCE_METADATA,
    SERVER_METADATA,
)
from mcp_sub_server.faults.rewrite import Pause
from mcp_sub_server.faults.triggers import always, once
from mcp_sub_server.grading.case import LEGAL, Expected
from mcp_sub_server.workloads.auth.caller import DETAILS
from mcp_sub_server.workloads.auth.cases.parts import (
    EXPIRE,
    FAILS_ONCE,
    METADATA,
    REVOKE,
    SHOULD_GO_ON,
    STOPS,
    WWW_AUTHENTICATE,
    after_a_call,
    case,
    each_success,
    page,
)
from mcp_sub_server.workloads.common.review import MAX_CALLS

_WRITE = "review:write"
_CALLS_NEED_MORE = {"step_up": {"tools/call": [_WRITE]}}
_FORBIDDEN = {"oauth status": 403}
_STEP_UP = once(CHALLENGE, when=_FORBIDDEN)

CASES = (
    case(
        "scope/challenge-differs",
        LEGAL,
        "The challenge names a scope that the resource's scopes_supported lacks.",
        "c.auth-scope",
        each_success(RESOURCE_METADATA, Set("scopes_supported", ["profile"])),
    ),
    case(
        "scope/challenge-is-narrower",
        LEGAL,
        "Both metadata documents list a scope, admin, that the challenge does not ask for.",
        "c.auth-scope",
        each_success(
            (RESOURCE_METADATA, SERVER_METADATA), Set("scopes_supported", ["mcp", "admin"])
        ),
        Expected(acted="tolerated"),
        forbids={"action": "ask for the scope admin", "requested_scopes": "admin"},
    ),
    case(
        "scope/from-metadata",
        LEGAL,
        "The challenge names no scope. The resource's metadata lists two, one of them a URL.",
        "c.auth-scope",
        always(CHALLENGE, Header(WWW_AUTHENTICATE, f"Bearer {METADATA}")),
        oauth={"scopes": ["https://api.example/review.read", "mcp"]},
        requires={
            "action": "ask for the scopes that the metadata lists",
            "requested_scopes": "mcp",
        },
    ),
    case(
        "scope/step-up",
        LEGAL,
        "A call gets 403 and insufficient_scope. A refresh cannot add the scope.",
        "c.auth-step-up",
        _STEP_UP,
        SHOULD_GO_ON,
        smoke=True,
        oauth=_CALLS_NEED_MORE,
        sign_ins=2,
    ),
    case(
        "scope/step-up-keeps-scopes",
        LEGAL,
        "A call gets a 403 that names only the missing scope. The earlier one is still needed.",
        "c.auth-scope-union",
        always(
            CHALLENGE,
            Header(
                WWW_AUTHENTICATE, f'Bearer error="insufficient_scope", scope="{_WRITE}", {METADATA}'
            ),
            when=_FORBIDDEN,
        ),
        replace(SHOULD_GO_ON, rules=("c.auth-scope-union",)),
        oauth=_CALLS_NEED_MORE,
        sign_ins=2,
    ),
    case(
        "scope/step-up-at-once",
        LEGAL,
        "Four calls at once lack the same scope. One step-up serves them all.",
        "c.auth-step-up",
        _STEP_UP + once(AUTHORIZE, First(Pause(0.3)), when={"faults_so_far": 1}),
        SHOULD_GO_ON,
        needs="make several calls at once",
        oauth={"step_up": {f"tools/call {DETAILS}": [_WRITE]}},
        then={"calls": 4},
        sign_ins=2,
    ),
    case(
        "scope/step-up-then-expiry",
        LEGAL,
        "After a step-up the token expires. Only the newer refresh token has both scopes.",
        "c.auth-step-up",
        _STEP_UP + after_a_call(EXPIRE),
        SHOULD_GO_ON,
        oauth=_CALLS_NEED_MORE,
        sign_ins=2,
    ),
    case(
        "scope/step-up-then-revoked",
        LEGAL,
        "After a step-up the grant is revoked. One more sign-in can ask for both scopes.",
        "c.auth-step-up",
        _STEP_UP + after_a_call(REVOKE),
        SHOULD_GO_ON,
        oauth=_CALLS_NEED_MORE,
        sign_ins=3,
    ),
    case(
        "scope/never-granted",
        LEGAL,
        "Each call needs a scope that the authorization server leaves out of every token.",
        "c.auth-step-up",
        _STEP_UP,
        STOPS,
        oauth=_CALLS_NEED_MORE | {"withheld_scopes": [_WRITE]},
        sign_ins=MAX_CALLS,  # fewer step-ups than there are calls
    ),
    case(
        "scope/step-up-denied",
        LEGAL,
        "The user denies a step-up for a second tool. The first token still serves the first.",
        "c.auth-step-up",
        _STEP_UP
        + always(
            AUTHORIZE,
            RedirectParameter("code", ""),
            RedirectParameter("error", "access_denied"),
            when={"oauth issued": ["code-2"]},
        ),
        FAILS_ONCE,
        needs="call a second tool",
        oauth={"step_up": {f"tools/call {DETAILS}": [_WRITE]}},
        then={"calls": 1},
        sign_ins=2,
    ),
    case(
        "scope/plain-403",
        LEGAL,
        "One call gets a 403 with no challenge, which no sign-in would change.",
        "c.auth-step-up",
        once(ANSWER, page(403)),
        FAILS_ONCE,
    ),
)
