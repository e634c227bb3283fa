"""What the cases of this workload are made of."""

from dataclasses import replace
from typing import Any

from mcp_sub_server.faults.injector import UNDO
from mcp_sub_server.faults.kinds import First, Respond
from mcp_sub_server.faults.points import ANSWER, CHALLENGE
from mcp_sub_server.faults.rewrite import Effect, Fault
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import Case, Expected
from mcp_sub_server.protocol.headers import JSON_MEDIA_TYPE
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.workloads.auth.terms import Terms

# The MCP server is on the first origin. So is its issuer, unless the settings have `ELSEWHERE`.
FIRST_ORIGIN, SECOND_ORIGIN = "${oauth origins 0}", "${oauth origins 1}"
ELSEWHERE = {"issuer_at": 1}
METADATA = 'resource_metadata="${oauth resource_metadata}"'
WWW_AUTHENTICATE = "WWW-Authenticate"

# For a case that lies in the run's settings alone. A client meets them from its first 401 on.
AS_SET = once(CHALLENGE)

EXPIRE, REVOKE = Effect("expire tokens"), Effect("revoke tokens")
# With a token response that is withheld: the server has not acted on the request.
UNDONE = First(Effect(UNDO))

# There is nothing to go on with, so to report an error is right.
STOPS = Expected(ends=True, fails="for good")
# The client is refused, and may report that. It can go on afterwards.
FAILS_ONCE = Expected(ends=True, fails="for now")
# The client is refused, but can renew its token and send the request again.
GOES_ON = Expected(ends=True, gave_up="fail")
SHOULD_GO_ON = Expected(ends=True)

# For `excuses`. A client that finds no resource metadata may fall back to 2025-03-26, which has no
# `resource` parameter.
FALLS_BACK = ("c.auth-resource",)


def case(*members: Any, **more: Any) -> Case:
    """It takes the arguments of `Case`, and the members of `Terms` as more keywords."""
    terms = {name: more.pop(name) for name in list(more) if name in Terms.__annotations__}
    return replace(Case(*members, **more), transports=(STREAMABLE,), serves=terms)


def each_success(
    point: str | tuple[str, ...], *faults: Fault, status: int = 200
) -> tuple[Trigger, ...]:
    return always(point, *faults, when={"oauth status": status})


def after_a_call(*effects: Effect, times: int = 1) -> tuple[Trigger, ...]:
    """Just before the response goes out, so that the next request cannot come first."""
    return once(ANSWER, First(*effects), times=times)


def oauth_error(status: int, error: str, **headers: str) -> Respond:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Respond(status, JSON_MEDIA_TYPE, {"error": error}, named)


def page(status: int, headers: dict[str, str] | None = None) -> Respond:
    return Respond(status, "text/html", b"<!doctype html><title>Example</title>", headers or {})
