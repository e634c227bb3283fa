"""The four things that a subscriber can be notified of, and the filter that asks for them."""

from dataclasses import dataclass
from typing import ClassVar

from mcp_sub_server.protocol.jsonrpc import Json


@dataclass(frozen=True, slots=True)
class ToolsListChanged:
    method: ClassVar[str] = "notifications/tools/list_changed"


@dataclass(frozen=True, slots=True)
class PromptsListChanged:
    method: ClassVar[str] = "notifications/prompts/list_changed"


@dataclass(frozen=True, slots=True)
class ResourcesListChanged:
    method: ClassVar[str] = "notifications/resources/list_changed"


@dataclass(frozen=True, slots=True)
class ResourceUpdated:
    method: ClassVar[str] = "notifications/resources/updated"
    uri: str


Change = ToolsListChanged | PromptsListChanged | ResourcesListChanged | ResourceUpdated

# A filter's member -> the change that it asks for.
LIST_CHANGES: dict[str, Change] = {
    "toolsListChanged": ToolsListChanged(),
    "promptsListChanged": PromptsListChanged(),
    "resourcesListChanged": ResourcesListChanged(),
}
FILTER_KINDS = (*LIST_CHANGES, "resourceSubscriptions")
# A notification's method -> the member of a filter that asks for it.
FILTER_KIND_OF = {
    ResourceUpdated.method: "resourceSubscriptions",
    **{change.method: kind for kind, change in LIST_CHANGES.items()},
}


def from_notification(method: str, params: Json) -> Change | None:
    """The change that a valid notification reports, if it reports one."""
    if method == ResourceUpdated.method:
        return ResourceUpdated(params["uri"])
    return LIST_CHANGES.get(FILTER_KIND_OF.get(method, ""))


def params_of(change: Change) -> Json:
    return {"uri": change.uri} if isinstance(change, ResourceUpdated) else {}


def interests(wanted: Json) -> list[Change]:
    """Split a filter into interests. An interest is one list or one URI that is subscribed to.

    It is written as the `Change` that it asks for, so that a change can be looked up among them.
    """
    lists = [change for kind, change in LIST_CHANGES.items() if wanted.get(kind)]
    return [*lists, *map(ResourceUpdated, wanted.get("resourceSubscriptions", ()))]


def matching_interests(change: Change) -> list[Change]:
    """The interests that `change` matches: the change itself, and any resource above its URI.

    A sub-resource begins at a `/`: `board://a/b` is below `board://a`, and `board://ab` is not.
    """
    if not isinstance(change, ResourceUpdated):
        return [change]
    uri = change.uri
    uris = {uri: None}
    path = uri.partition("#")[0].partition("?")[0]  # a `/` in a query begins nothing
    scheme, _, rest = path.partition(":")
    slash = path.find("/", len(scheme) + len("://") if rest.startswith("//") else 0)
    while slash != -1:
        uris[path[:slash]] = uris[path[: slash + 1]] = None
        slash = path.find("/", slash + 1)
    return [ResourceUpdated(above) for above in uris]
