"""The rules of a legacy session: the handshake, the capabilities, and subscribing."""

from collections.abc import Iterator
from typing import Any

from mcp_sub_server.protocol import changes, revisions
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json, member, members
from mcp_sub_server.protocol.methods import CAPABILITY_FOR, INITIALIZED, METHODS
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.checks.inputs import check_answer, check_refusal, root_uris
from mcp_sub_server.rules.checks.listen import Uris
from mcp_sub_server.rules.messages import CheckedMessage, Problem, Side
from mcp_sub_server.rules.overview import Overview

# Method -> the side that must have declared a capability for it, and that capability.
_NEEDS: dict[str, tuple[Side, str]] = {
    "resources/list": ("server", "resources"),
    "resources/templates/list": ("server", "resources"),
    "resources/read": ("server", "resources"),
    "resources/subscribe": ("server", "resources.subscribe"),
    "resources/unsubscribe": ("server", "resources.subscribe"),
    "tools/list": ("server", "tools"),
    "tools/call": ("server", "tools"),
    "prompts/list": ("server", "prompts"),
    "prompts/get": ("server", "prompts"),
    "completion/complete": ("server", "completions"),
    "logging/setLevel": ("server", "logging"),
    "notifications/message": ("server", "logging"),
    "notifications/resources/updated": ("server", "resources.subscribe"),
    "notifications/resources/list_changed": ("server", "resources.listChanged"),
    "notifications/tools/list_changed": ("server", "tools.listChanged"),
    "notifications/prompts/list_changed": ("server", "prompts.listChanged"),
    **{method: ("client", capability) for method, capability in CAPABILITY_FOR.items()},
    "notifications/roots/list_changed": ("client", "roots.listChanged"),
}


def check_initialize_first(method: str, revision: Revision) -> Problem | None:
    """For a request before initialize. An unknown method may be a modern client's probe."""
    if method in ("initialize", "ping") or method not in METHODS[revision]:
        return None
    summary = f"{method} was sent before initialize"
    return Problem("c.init-first", "$.method", '"initialize" first', show(method), summary=summary)


def check_capability(
    method: str, declared: Json, revision: Revision, sender: Side | None
) -> Problem | None:
    """`declared` is the capabilities of the side that must have declared one for the method."""
    if method not in _NEEDS:
        return None
    side, capability = _NEEDS[method]
    # Before there was a capability for completion, a client could only try.
    if capability == "completions" and not revision.completions_capability:
        return None
    if member(declared, *capability.split(".")) not in (None, False):
        return None
    return Problem(
        "c.caps" if sender == "client" else "caps.negotiated",
        "$.method",
        f"the {side}'s capability {capability}",
        f"{show(method)} without it",
        summary=f"{method} was sent, but the {side} declares no {capability}",
    )


def _meets_its_schema(checked: CheckedMessage) -> bool:
    return bool(checked.definition) and all(
        problem.rule != "rpc.schema" for problem in checked.problems
    )


class SessionRules:
    """What the handshake settled, as far as the capture shows it."""

    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self.begun = False
        # The protocolVersion as it was sent, which may be one that we do not know.
        self.version: Any = None
        # Set once initialize has had one valid result.
        self.agreed: Revision | None = None
        self._declared: dict[Side, Json] = {}
        self._is_initialized = False
        self._first_request: CheckedMessage | None = None
        self._subscribed = Uris()
        self._subscribes: dict[str, CheckedMessage] = {}
        self._confirmed: set[str] = set()
        self._updated: set[str] = set()
        self._roots: set[str] | None = None
        self._other_roots: CheckedMessage | None = None
        self._announced_roots = False

    def take_version(self, initialize_response: Json) -> None:
        if "result" in initialize_response:
            self.version = member(initialize_response, "result", "protocolVersion")

    def follow(self, checked: CheckedMessage) -> Iterator[Problem | None]:
        message, request, revision = checked.message, checked.request, checked.revision
        assert revision is not None
        if message.method == "initialize":
            self._begin(checked.value)
        elif message.method:
            yield from self._follow_method(checked, message.method, revision)
        elif checked.method == "initialize":
            yield self._take_initialize_result(checked)
        elif request and checked.sender == "client" and _meets_its_schema(request):
            yield from self._check_clients_response(checked, request.value)
        elif request and checked.method == "resources/subscribe" and "result" in checked.value:
            self._confirmed.add(str(member(request.value, "params", "uri")))

    def missing(self) -> Iterator[tuple[CheckedMessage, Problem]]:
        # Over HTTP a request may overtake notifications/initialized, so only its absence counts.
        if (first := self._first_request) and not self._is_initialized:
            summary = f"{shorten(first.method or '')} was sent, and {INITIALIZED} never was"
            expected, got = f"{INITIALIZED} first", show(first.method)
            yield first, Problem("c.initialized", "$.method", expected, got, summary=summary)
        if self._other_roots and not self._announced_roots:
            expected = "the same roots, or notifications/roots/list_changed"
            problem = Problem("c.roots-changed", "$.result.roots", expected, "others")
            yield self._other_roots, problem

    def notes(self) -> Iterator[tuple[CheckedMessage, str]]:
        for uri in (self._confirmed - self._updated) & self._subscribes.keys():
            yield self._subscribes[uri], f"no update of {show(uri)} followed"

    def _begin(self, initialize: Json) -> None:
        self.begun, self.agreed, self._subscribed = True, None, Uris()
        self.version = member(initialize, "params", "protocolVersion")
        self._declared = {"client": members(initialize, "params", "capabilities")}

    def _take_initialize_result(self, checked: CheckedMessage) -> Problem | None:
        if "result" not in checked.value:
            return None
        # After an invalid result, or a second one, we cannot tell which values the client uses.
        is_clear = checked.status == "valid" and (checked.request or not self.begun)
        self.agreed = revisions.BY_NAME.get(self.version) if is_clear else None
        self._declared.pop("server", None)
        if is_clear:
            self._declared["server"] = members(checked.value, "result", "capabilities")
        if self.version not in [revision.name for revision in revisions.MODERN]:
            return None
        expected = "a revision that has initialize"
        return Problem("init.version", "$.result.protocolVersion", expected, show(self.version))

    def _follow_method(
        self, checked: CheckedMessage, method: str, revision: Revision
    ) -> Iterator[Problem | None]:
        uri = member(checked.value, "params", "uri")
        if method == INITIALIZED:
            self._is_initialized = True
        elif method == "notifications/roots/list_changed":
            self._announced_roots = True
        elif method == "resources/subscribe" and isinstance(uri, str):
            self._subscribed.add(uri)
            self._subscribes[uri] = checked
        elif method == changes.ResourceUpdated.method and isinstance(uri, str):
            if subscribed := self._subscribed.covering(uri):
                checked.subscription = self._subscribes[max(subscribed, key=len)].message
                self._updated.update(subscribed)
            elif self.begun:
                # An update may cross resources/unsubscribe, so a URI stays subscribed here.
                yield from self._subscribed.check_update(checked.value)
        if checked.sender == "client" and checked.message.is_request:
            saw_the_start = self._overview.has_initialize or self._overview.is_from_start
            if saw_the_start and not self.begun:
                yield check_initialize_first(method, revision)
            elif self.begun and self.agreed and method != "ping":
                self._first_request = self._first_request or checked
        if method in _NEEDS and (declared := self._declared.get(_NEEDS[method][0])) is not None:
            yield check_capability(method, declared, revision, checked.sender)

    def _check_clients_response(
        self, checked: CheckedMessage, request: Json
    ) -> Iterator[Problem | None]:
        response, declared = checked.value, self._declared.get("client")
        if request["method"] == "ping" and "error" in response:
            summary = f"the ping with id {show(request['id'])} was answered with an error"
            yield Problem("c.ping", "$", "an empty result", "an error", summary=summary)
        if declared is None or request["method"] not in CAPABILITY_FOR or checked.status != "valid":
            return
        if "error" in response:
            yield check_refusal(request, response["error"]["code"], declared)
            return
        yield from check_answer(request, response["result"], declared, "$.result")
        if request["method"] == "roots/list" and member(declared, "roots", "listChanged"):
            roots = set(root_uris(response["result"]))
            if self._roots is not None and roots != self._roots:
                self._other_roots = self._other_roots or checked
            self._roots = roots
