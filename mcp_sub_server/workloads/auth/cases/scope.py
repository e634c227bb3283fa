"""Which scopes a client asks for, at first and in a step-up."""

from dataclasses import replace
from typing import Any

from mcp_sub_server.faults.kinds import First, Header, RedirectParameter, Set
from mcp_sub_server.faults.points import (
    ANSWER,
    AUTHORIZE,
    CHALLENGE,
    RESOURCE_METADATA,
    SERVER_METADATA,
)
from mcp_sub_server.faults.rewrite import Pause
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import LEGAL, Case, Expected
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
_DETAILS_NEED_MORE = {"step_up": {f"tools/call {DETAILS}": [_WRITE]}}
_FORBIDDEN = {"oauth status": 403}


def _step_up(name: str, description: str, later: tuple[Trigger, ...] = (), **more: Any) -> Case:
    """A call gets 403 for a missing scope. By default, one more sign-in gets that."""
    triggers = once(CHALLENGE, when=_FORBIDDEN) + later
    more = {"expected": SHOULD_GO_ON, "oauth": _CALLS_NEED_MORE, "sign_ins": 2} | more
    return case(f"scope/{name}", LEGAL, description, "c.auth-step-up", triggers, **more)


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
    _step_up(
        "step-up",
        "A call gets 403 and insufficient_scope. A refresh cannot add the scope.",
        smoke=True,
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
    _step_up(
        "step-up-at-once",
        "Four calls at once lack the same scope. One step-up serves them all.",
        once(AUTHORIZE, First(Pause(0.3)), when={"faults_so_far": 1}),
        needs="make several calls at once",
        oauth=_DETAILS_NEED_MORE,
        then={"calls": 4},
    ),
    _step_up(
        "step-up-then-expiry",
        "After a step-up the token expires. Only the newer refresh token has both scopes.",
        after_a_call(EXPIRE),
    ),
    _step_up(
        "step-up-then-revoked",
        "After a step-up the grant is revoked. One more sign-in can ask for both scopes.",
        after_a_call(REVOKE),
        sign_ins=3,
    ),
    _step_up(
        "never-granted",
        "Each call needs a scope that the authorization server leaves out of every token.",
        expected=STOPS,
        oauth=_CALLS_NEED_MORE | {"withheld_scopes": [_WRITE]},
        sign_ins=MAX_CALLS,  # fewer step-ups than there are calls
    ),
    _step_up(
        "step-up-denied",
        "The user denies a step-up for a second tool. The first token still serves the first.",
        always(
            AUTHORIZE,
            RedirectParameter("code", ""),
            RedirectParameter("error", "access_denied"),
            when={"oauth issued": ["code-2"]},
        ),
        expected=FAILS_ONCE,
        needs="call a second tool",
        oauth=_DETAILS_NEED_MORE,
        then={"calls": 1},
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
