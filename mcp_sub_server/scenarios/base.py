"""What a scenario is made of. It keeps no state itself: a store holds that, as JSON."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from mcp_sub_server.protocol.changes import Change, ResourceUpdated

State = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Resource:
    uri: str
    name: str
    mime_type: str | None = "text/plain"
    description: str | None = None


@dataclass(frozen=True, slots=True)
class Template:
    uri_template: str
    name: str
    mime_type: str = "text/plain"
    description: str | None = None


@dataclass(frozen=True, slots=True)
class Contents:
    body: str | bytes
    mime_type: str = "text/plain"
    # For the log and the trace. MCP has no such notion.
    version: int = 1


class Failure(Exception):
    """Something that was properly asked for cannot be done. The client is told why."""


@dataclass(slots=True)
class Draft:
    """A private copy of the state. What is done to it is stored and announced as one."""

    state: State
    now: float
    # When `Scenario.on_due` should run.
    due: float | None = None
    changes: list[Change] = field(default_factory=list)
    # URI -> its new version.
    versions: dict[str, int] = field(default_factory=dict)

    def updated(self, uri: str, version: int) -> None:
        self.changes.append(ResourceUpdated(uri))
        self.versions[uri] = version


Edit = Callable[[Draft], None]


class Context(Protocol):
    """What a tool or a prompt can do while it runs."""

    async def state(self) -> State: ...

    async def edit(self, edit: Edit) -> None: ...

    async def read(self, uri: str) -> Contents | None: ...


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    run: Callable[[Context, dict[str, Any]], Awaitable[str]]
    input_schema: dict[str, Any] = field(default_factory=lambda: {"type": "object"})
    read_only: bool = False


@dataclass(frozen=True, slots=True)
class Prompt:
    name: str
    description: str
    run: Callable[[Context, dict[str, str]], Awaitable[str]]
    # Name -> description. Each is required.
    arguments: dict[str, str] = field(default_factory=dict)


class Scenario:
    # Each of "tools" and "prompts" that is offered -> whether that list can change.
    offers: dict[str, bool] = {}  # noqa: RUF012
    # On plain /mcp, a story with an end must be there again for the next client.
    starts_over = False

    def initial(self) -> State:
        return {}

    def resources(self, state: State) -> Sequence[Resource]:
        return ()

    def templates(self) -> Sequence[Template]:
        return ()

    async def read(self, state: State, uri: str) -> Contents | None:
        return None

    def tools(self, state: State) -> Sequence[Tool]:
        return ()

    def prompts(self, state: State) -> Sequence[Prompt]:
        return ()

    def after_subscribe(self, state: State, uri: str) -> Edit | None:
        return None

    def after_read(self, state: State, uri: str, contents: Contents) -> Edit | None:
        return None

    def on_due(self, draft: Draft) -> None:
        """Take the next step of the story."""

    def ending(self, state: State) -> str | None:
        """Once the story is over, the URI that tells how it ended."""
        return None
