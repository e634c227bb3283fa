"""Every method that we send or accept: its revisions, its senders and its schema definitions."""

from dataclasses import dataclass

from mcp_sub_server.protocol.revisions import (
    ALL,
    LEGACY,
    MODERN,
    V2025_06_18,
    V2025_11_25,
    Revision,
    span,
)

CLIENT = frozenset({"client"})
SERVER = frozenset({"server"})
EITHER = CLIENT | SERVER

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
CANCELLED = "notifications/cancelled"
INITIALIZED = "notifications/initialized"
LISTEN = "subscriptions/listen"


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    senders: frozenset[str]
    revisions: tuple[Revision, ...]
    definition: str
    # None for a notification.
    result: str | None = None
    # A modern server may answer with `input_required` instead.
    may_need_input: bool = False


def _request(
    name: str,
    stem: str,
    revisions: tuple[Revision, ...] = ALL,
    *,
    senders: frozenset[str] = CLIENT,
    result: str = "",
    may_need_input: bool = False,
) -> Method:
    result = result or f"{stem}Result"
    return Method(name, senders, revisions, f"{stem}Request", result, may_need_input)


_TABLE = (
    _request("initialize", "Initialize", LEGACY),
    _request("ping", "Ping", LEGACY, senders=EITHER, result="EmptyResult"),
    _request("server/discover", "Discover", MODERN),
    _request("resources/list", "ListResources"),
    _request("resources/templates/list", "ListResourceTemplates"),
    _request("resources/read", "ReadResource", may_need_input=True),
    _request("resources/subscribe", "Subscribe", LEGACY, result="EmptyResult"),
    _request("resources/unsubscribe", "Unsubscribe", LEGACY, result="EmptyResult"),
    _request(LISTEN, "SubscriptionsListen", MODERN),
    _request("tools/list", "ListTools"),
    _request("tools/call", "CallTool", may_need_input=True),
    _request("prompts/list", "ListPrompts"),
    _request("prompts/get", "GetPrompt", may_need_input=True),
    _request("completion/complete", "Complete"),
    _request("logging/setLevel", "SetLevel", LEGACY, result="EmptyResult"),
    _request("sampling/createMessage", "CreateMessage", LEGACY, senders=SERVER),
    _request("elicitation/create", "Elicit", span(V2025_06_18, V2025_11_25), senders=SERVER),
    _request("roots/list", "ListRoots", LEGACY, senders=SERVER),
    Method(INITIALIZED, CLIENT, LEGACY, "InitializedNotification"),
    Method(CANCELLED, EITHER, ALL, "CancelledNotification"),
    Method(ACKNOWLEDGED, SERVER, MODERN, "SubscriptionsAcknowledgedNotification"),
    Method("notifications/resources/updated", SERVER, ALL, "ResourceUpdatedNotification"),
    Method("notifications/resources/list_changed", SERVER, ALL, "ResourceListChangedNotification"),
    Method("notifications/tools/list_changed", SERVER, ALL, "ToolListChangedNotification"),
    Method("notifications/prompts/list_changed", SERVER, ALL, "PromptListChangedNotification"),
    Method("notifications/roots/list_changed", CLIENT, LEGACY, "RootsListChangedNotification"),
    Method("notifications/progress", EITHER, LEGACY, "ProgressNotification"),
    Method("notifications/progress", SERVER, MODERN, "ProgressNotification"),
    Method("notifications/message", SERVER, ALL, "LoggingMessageNotification"),
)

# These are in the specification too, but we neither serve nor check them.
WITHOUT_SCHEMA = (
    "tasks/get",
    "tasks/result",
    "tasks/list",
    "tasks/cancel",
    "notifications/tasks/status",
    "notifications/elicitation/complete",
)

# revision -> method name -> method
METHODS = {
    revision: {method.name: method for method in _TABLE if revision in method.revisions}
    for revision in ALL
}

# The requests by which a server asks for input. In the modern era they are inside a result.
INPUT_RESULTS = {
    each.name: each.result for each in _TABLE if each.result and each.senders == SERVER
}
CAPABILITY_FOR = {name: name.partition("/")[0] for name in INPUT_RESULTS}
