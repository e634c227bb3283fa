"""The rules of a legacy session: the handshake, the capabilities, and subscribing."""

from collections.abc import Iterator
from typing import Any

from mcp_sub_server.analysis.model import Problem, Side, member, members
from mcp_sub_server.analysis.rules.listen import Uris
from mcp_sub_server.protocol import changes, revisions
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import INITIALIZED, METHODS
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.violation import show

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
    "sampling/createMessage": ("client", "sampling"),
    "elicitation/create": ("client", "elicitation"),
    "roots/list": ("client", "roots"),
    "notifications/roots/list_changed": ("client", "roots.listChanged"),
}


def check_initialize_first(method: str, revision: Revision) -> Problem | None:
    """Of a request before initialize. An unknown method may be a modern client's probe."""
    if method in ("initialize", "ping") or method not in METHODS[revision]:
        return None
    summary = f"{method} was sent before initialize"
    return Problem("c.init-first", "$.method", '"initialize" first', show(method), summary=summary)


def check_capability(
    method: str, declared: Json, revision: Revision, sender: Side | None = "client"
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


def is_initialize_result(message: Any) -> bool:
    return {"protocolVersion", "capabilities"} <= members(message, "result").keys()


class Session:
    """What the handshake settled, as far as the capture shows it."""

    def __init__(self, messages: list[Any]) -> None:
        methods = [member(message, "method") for message in messages]
        self._has_initialize = "initialize" in methods
        # Requests may overtake it on HTTP, so only its absence is held against a client.
        self._owes_initialized = self._has_initialize and INITIALIZED not in methods
        self.begun = False
        # As it was spelled, since it may be one that we do not know.
        self.version: Any = None
        self._declared: dict[Side, Json] = {}
        self._subscribed = Uris()

    def called(self, message: Json, sender: Side | None, revision: Revision) -> Iterator[Problem]:
        method = message["method"]
        if method == "initialize":
            self.begun, self._subscribed = True, Uris()
            self.version = member(message, "params", "protocolVersion")
            self._declared = {"client": members(message, "params", "capabilities")}
            return
        if method == "resources/subscribe":
            self._subscribed.add(member(message, "params", "uri"))
        elif method == changes.ResourceUpdated.method and self.begun:
            # One may be on its way when the client unsubscribes, so that is not followed.
            yield from self._subscribed.check_update(message)
        if sender == "client" and method != "ping":
            if self._has_initialize and not self.begun:
                yield Problem("c.init-first", "$.method", '"initialize" first', show(method))
            elif self._owes_initialized and "server" in self._declared:
                self._owes_initialized = False
                yield Problem("c.initialized", "$.method", f"{INITIALIZED} first", show(method))
        yield from self._check_capability(method, sender, revision)

    def initialized(self, response: Json) -> Iterator[Problem]:
        if "result" not in response:
            return
        self.version = version = member(response, "result", "protocolVersion")
        self._declared["server"] = members(response, "result", "capabilities")
        if version in [revision.name for revision in revisions.MODERN]:
            expected = "a revision that has initialize"
            yield Problem("init.version", "$.result.protocolVersion", expected, show(version))

    def _check_capability(
        self, method: str, sender: Side | None, revision: Revision
    ) -> Iterator[Problem]:
        if method not in _NEEDS or _NEEDS[method][0] not in self._declared:
            return
        side, capability = _NEEDS[method]
        if capability == "completions" and not revision.completions_capability:
            return
        if member(self._declared[side], *capability.split(".")) in (None, False):
            rule = "c.caps" if sender == "client" else "caps.negotiated"
            expected = f"the {side}'s capability {capability}"
            yield Problem(rule, "$.method", expected, f"{show(method)} without it")
