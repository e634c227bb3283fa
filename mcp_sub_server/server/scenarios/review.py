"""One resource that changes once: a review that is pending, and a while later is done."""

from collections.abc import Sequence
from typing import Any

from mcp_sub_server.protocol.changes import ResourcesListChanged
from mcp_sub_server.server.scenarios.base import (
    Contents,
    Context,
    Draft,
    Edit,
    Failure,
    Resource,
    Scenario,
    State,
    Tool,
)
from mcp_sub_server.server.scenarios.settings import RunSettings

URI = "test://review/status"
RESOURCE = Resource(URI, "Review Status")


def status_text(status: str, version: int, message: str) -> str:
    return f"status: {status}\nversion: {version}\nmessage: {message}"


async def _get_review_status(context: Context, arguments: dict[str, Any]) -> str:
    contents = await context.read(URI)
    if contents is None or isinstance(contents.body, bytes):
        raise Failure("the review has no text")
    return contents.body


TOOL = Tool("get_review_status", "Get the review's status.", _get_review_status, read_only=True)


class Review(Scenario):
    starts_over = True

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self.offers = {"tools": False} if settings.tool else {}

    def initial(self) -> State:
        return {"version": 1, "armed": False}

    def resources(self, state: State) -> Sequence[Resource]:
        return (RESOURCE,)

    async def read(self, state: State, uri: str) -> Contents | None:
        if uri != URI:
            return None
        settings = self._settings
        if state["version"] == 1:
            text = status_text(settings.initial_status, 1, "Waiting for simulated review result.")
        else:
            text = status_text(
                settings.updated_status, 2, "Simulated review result is now available."
            )
            if settings.marker:
                text += f"\nmarker: {settings.marker}"
        return Contents(text, version=state["version"])

    def tools(self, state: State) -> Sequence[Tool]:
        return (TOOL,) if self._settings.tool else ()

    def after_subscribe(self, state: State, uri: str) -> Edit | None:
        return self._trigger("subscribe", state, uri)

    def after_read(self, state: State, uri: str, contents: Contents) -> Edit | None:
        return self._trigger("read", state, uri)

    def _trigger(self, action: str, state: State, uri: str) -> Edit | None:
        wanted = action == self._settings.update_on and uri == URI and not state["armed"]
        return self._arm if wanted else None

    def _arm(self, draft: Draft) -> None:
        if not draft.state["armed"]:
            draft.state["armed"] = True
            draft.due = draft.now + self._settings.update_delay_seconds

    def on_due(self, draft: Draft) -> None:
        if draft.state["version"] == 1:
            draft.state.update(version=2, armed=True)
            draft.updated(URI, 2)
            if self._settings.send_list_changed:
                draft.changes.append(ResourcesListChanged())

    def ending(self, state: State) -> str | None:
        return URI if state["version"] == 2 else None
