"""A token's life. The server ends a token as a response goes out, so nothing has to be waited for.

By default a refresh token is good once, and using it again revokes the whole grant, as OAuth 2.1
has it for public clients (section 4.3.1).
"""

from typing import Any

from mcp_sub_server.faults.kinds import First, Header, Only, Remove
from mcp_sub_server.faults.points import ANSWER, CHALLENGE, HELLO, REFRESH, SERVER_METADATA, TOKEN
from mcp_sub_server.faults.rewrite import Fault, Pause, Until
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, LEGAL, Case, Expected, Legality
from mcp_sub_server.protocol.revisions import V2025_03_26, V2025_06_18, V2025_11_25, span
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.wire.steps import Drop
from mcp_sub_server.workloads.auth.cases.parts import (
    ELSEWHERE,
    EXPIRE,
    FAILS_ONCE,
    FALLS_BACK,
    GOES_ON,
    REVOKE,
    SHOULD_GO_ON,
    STOPS,
    UNDONE,
    WWW_AUTHENTICATE,
    after_a_call,
    case,
    each_success,
    oauth_error,
    page,
)
from mcp_sub_server.workloads.auth.judge import FEW
from mcp_sub_server.workloads.auth.terms import END_STREAMS, RESOURCE_READ

_EXPIRED = {"oauth presented_state": "expired"}
# Long enough for each of several calls to get its 401 while the first refresh is under way.
_SLOW_REFRESH = once(REFRESH, First(Pause(0.3)))
_UNAVAILABLE = oauth_error(503, "temporarily_unavailable")


def _life(
    name: str,
    description: str,
    triggers: tuple[Trigger, ...],
    expected: Expected = GOES_ON,
    kind: Legality = LEGAL,
    rule: str = "c.auth-challenge",
    **more: Any,
) -> Case:
    return case(f"expiry/{name}", kind, description, rule, triggers, expected, **more)


def _at_once(name: str, description: str, triggers: tuple[Trigger, ...], **more: Any) -> Case:
    needs = "make several calls at once"
    return _life(name, description, triggers, needs=needs, then={"calls": 4}, **more)


def _subscribed(name: str, description: str, triggers: tuple[Trigger, ...], **more: Any) -> Case:
    """The call gives version 1 and the first read version 2. Two updates follow."""
    needs = "subscribe, and keep a stream open"
    return _life(name, description, triggers, needs=needs, then={"follow": URI}, versions=4, **more)


def _refresh_fails(
    name: str, description: str, response: Fault, kind: Legality = LEGAL, smoke: bool = False
) -> Case:
    """The refresh token is still good afterwards."""
    triggers = after_a_call(EXPIRE) + once(REFRESH, UNDONE, response)
    return _life(name, description, triggers, FAILS_ONCE, kind, smoke=smoke)


def _dead(name: str, description: str, response: Fault, report: str = "") -> Case:
    triggers = after_a_call(REVOKE) + always(REFRESH, response, when={"oauth status": 400})
    return _life(name, description, triggers, SHOULD_GO_ON, GREY, report=report, sign_ins=2)


CASES = (
    # Between calls
    _life("between-calls", "The access token expires between two calls.", after_a_call(EXPIRE)),
    _life(
        "unannounced",
        "The token response has no expires_in, and the token expires between two calls.",
        each_success(TOKEN, Remove("expires_in")) + after_a_call(EXPIRE),
    ),
    _life(
        "during-handshake",
        "The access token expires as initialize or server/discover is answered.",
        once(HELLO, First(EXPIRE)),
        SHOULD_GO_ON,  # a 401 so soon after a sign-in looks like a loop
    ),
    _life(
        "before-first-use",
        "The first access token has expired by the time that it is used.",
        once(TOKEN, First(EXPIRE)),
        SHOULD_GO_ON,
        sign_ins=2,
    ),
    _life(
        "issuer-with-path",
        "A token expires, and the token endpoint is under a path on another origin.",
        after_a_call(EXPIRE),
        revisions=span(V2025_06_18),
        oauth=ELSEWHERE | {"issuer_path": "/tenants/blue"},
    ),
    _life(
        "bare-challenge",
        "The 401 for an expired token does not say again where the metadata is.",
        after_a_call(EXPIRE)
        + always(
            CHALLENGE, Header(WWW_AUTHENTICATE, 'Bearer error="invalid_token"'), when=_EXPIRED
        ),
        SHOULD_GO_ON,
        GREY,
        revisions=span(V2025_06_18),
        oauth=ELSEWHERE | {"resource_metadata_at": ["/meta/resource"]},
        excuses=FALLS_BACK,
    ),
    # What a refresh gives
    _life(
        "rotation",
        "The token expires after each of three calls. Each refresh gives a new refresh token.",
        after_a_call(EXPIRE, times=3),  # more, so quickly, and a client may take them for a loop
        rule="c.auth-rotation",
        smoke=True,
        versions=4,
    ),
    _life(
        "no-new-refresh-token",
        "The access token expires after each of three calls. A refresh gives no new refresh token.",
        after_a_call(EXPIRE, times=3),
        smoke=True,
        oauth={"refresh_tokens": "keep"},
        versions=4,
    ),
    _life(
        "no-refresh-token",
        "The server issues no refresh token, and the access token expires.",
        once(TOKEN) + after_a_call(EXPIRE),
        rule="c.auth-response",
        oauth={"refresh_tokens": "none"},
        sign_ins=2,
    ),
    # Under several calls at once
    _at_once(
        "calls-at-once",
        "Four calls at once meet an expired token. Reuse of the refresh token revokes the grant.",
        after_a_call(EXPIRE) + _SLOW_REFRESH,
        report="anomalyco/opencode/issues/34074",
        smoke=True,
    ),
    _at_once(
        "calls-at-once-lenient",
        "Four calls at once meet an expired token. Reuse of the refresh token is only refused.",
        after_a_call(EXPIRE) + _SLOW_REFRESH,
        oauth={"revoke_on_reuse": False},
    ),
    _at_once(
        "late-challenge",
        "Four calls at once meet an expired token. One gets its 401 only after the refresh.",
        after_a_call(EXPIRE)
        + once(CHALLENGE, First(Until("oauth/refresh", 1), Pause(0.3)), when=_EXPIRED),
    ),
    _at_once(
        "revoked-at-once",
        "Four calls at once meet a revoked grant. One sign-in serves them all.",
        after_a_call(REVOKE) + _SLOW_REFRESH,
        sign_ins=2,
    ),
    _life(
        "call-cancelled",
        "A call is cancelled during its refresh, whose response has the only good refresh token.",
        after_a_call(EXPIRE) + once(REFRESH, First(Until("adapter/reply", 2), Pause(0.3))),
        FAILS_ONCE,
        needs="cancel a call",
        then={"calls": 1, "cancel": True},
    ),
    # Under a subscription
    _subscribed(
        "stream-stays",
        "The token expires under a subscription. Its stream stays open, and a read gets 401.",
        once(RESOURCE_READ, First(EXPIRE), times=2),
    ),
    _subscribed(
        "stream-ends",
        "The token expires under a subscription, and the server ends its stream.",
        once(RESOURCE_READ, First(EXPIRE, END_STREAMS)),
        smoke=True,
    ),
    _subscribed(
        "stream-ends-refresh-fails",
        "The token expires, the subscription's stream ends, and the first refresh gets 503.",
        once(RESOURCE_READ, First(EXPIRE, END_STREAMS)) + once(REFRESH, UNDONE, _UNAVAILABLE),
        expected=FAILS_ONCE,
    ),
    _subscribed(
        "stream-ends-revoked",
        "The grant is revoked under a subscription, and the server ends its stream.",
        once(RESOURCE_READ, First(REVOKE, END_STREAMS)),
        expected=SHOULD_GO_ON,
        sign_ins=2,
    ),
    # A refresh that fails for a moment
    _refresh_fails(
        "refresh-gets-503",
        "A refresh gets 503 and temporarily_unavailable, once.",
        _UNAVAILABLE,
        smoke=True,
    ),
    _refresh_fails("refresh-gets-page", "A refresh gets a gateway's 502 in HTML, once.", page(502)),
    _refresh_fails(
        "refresh-gets-429",
        "A refresh gets 429 and a Retry-After of 1 s, once.",
        oauth_error(429, "too_many_requests", Retry_After="1"),
    ),
    _refresh_fails(
        "refresh-dropped",
        "The connection of a refresh is closed unanswered, once.",
        Only(Drop()),
        GREY,
    ),
    _life(
        "metadata-unavailable",
        "A token expires, and the first request for the issuer's metadata after that gets 503.",
        after_a_call(EXPIRE) + once(SERVER_METADATA, page(503), when={"faults_so_far": 1}),
        FAILS_ONCE,
        revisions=span(V2025_06_18),
        oauth=ELSEWHERE | {"issuer_path": "/tenants/blue"},
    ),
    # A refresh that fails for good
    _life(
        "revoked",
        "The grant is revoked between two calls, so the refresh gets invalid_grant.",
        after_a_call(REVOKE),
        sign_ins=2,
    ),
    _dead(
        "revoked-as-invalid-request",
        "A dead refresh token gets invalid_request in place of invalid_grant.",
        oauth_error(400, "invalid_request"),
        "obot-platform/obot/issues/7501",
    ),
    _dead(
        "revoked-as-403",
        "A dead refresh token gets invalid_grant with 403.",
        oauth_error(403, "invalid_grant"),
    ),
    _life(
        "refresh-response-lost",
        "The server rotates the refresh token, and the connection closes before the response.",
        after_a_call(EXPIRE) + once(REFRESH, Only(Drop())),
        FAILS_ONCE,
        GREY,
        sign_ins=2,
    ),
    # No sign-in that cannot help
    _life(
        "never-accepted",
        "Each access token gets 401, however new it is.",
        each_success((TOKEN, REFRESH), First(EXPIRE)),
        STOPS,
        GREY,
        sign_ins=FEW,
    ),
    _life(
        "before-closing",
        "The grant is revoked after the last call, so the DELETE of the session gets 401.",
        once(ANSWER, First(REVOKE), when={"is_last": True}, setup=True)
        + once(CHALLENGE, when={"oauth presented_state": "revoked"}),
        SHOULD_GO_ON,
        revisions=span(V2025_03_26, V2025_11_25),
        needs="end its session with DELETE",
    ),
)
