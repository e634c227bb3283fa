"""What a scenario is made of: resources, tools and prompts, with no JSON-RPC.

A `Scenario` keeps no state itself. The store holds that as JSON, and each method is handed it. To
change the state, a scenario gives an `Edit`: a function that alters a `Draft` of it, and lists the
changes that subscribers are to be told of. The store may run an edit more than once.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol, get_args

from mcp_sub_server.protocol.changes import Change, ResourceUpdated

# What a tool or a prompt can ask of the client


@dataclass(frozen=True, slots=True)
class Sample:
    """A prompt for the client's model. The answer is its text."""

    prompt: str
    max_tokens: int = 100


@dataclass(frozen=True, slots=True)
class Form:
    """Fields for the client's user to fill in. The answer is a `FormResult`."""

    message: str
    # Name -> JSON Schema, of the kinds that the newest revision allows in a form.
    fields: dict[str, dict[str, Any]]
    required: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Roots:
    """The folders that the client works in. The answer is a list of URIs."""


class FormResult(NamedTuple):
    action: Literal["accept", "decline", "cancel"]
    # They meet the form. Empty unless the user accepted.
    values: dict[str, Any]


InputRequest = Sample | Form | Roots


# What a scenario serves

State = dict[str, Any]
LogLevel = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
LOG_LEVELS: tuple[LogLevel, ...] = get_args(LogLevel)


@dataclass(frozen=True, slots=True)
class Resource:
    uri: str
    name: str
    mime_type: str | None = "text/plain"
    description: str | None = None


BY_URI = attrgetter("uri")


@dataclass(frozen=True, slots=True)
class Template:
    uri_template: str
    name: str
    # None unless every resource that matches has the same type.
    mime_type: str | None = "text/plain"
    description: str | None = None
    # Variable -> the values that completion suggests.
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)


class Contents(NamedTuple):
    body: str | bytes
    mime_type: str = "text/plain"
    # For the log and the trace. MCP has no such notion.
    version: int = 1


@dataclass(frozen=True, slots=True)
class Media:
    data: bytes
    # Begins with image/ or audio/.
    mime_type: str


@dataclass(frozen=True, slots=True)
class Embedded:
    uri: str
    contents: Contents


# A Resource stands for a link to it.
Block = str | Media | Embedded | Resource
Content = Block | list[Block]


class Failure(Exception):
    """A valid request cannot be carried out. The client is told why."""


class NoInput(Failure):
    """The client could not be asked, or gave no answer that can be used."""


@dataclass(slots=True)
class Draft:
    """A private copy of the state. Its edits are stored and announced together."""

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

    async def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Sent if the client asked for progress, and `done` has risen."""

    async def log(self, level: LogLevel, data: Any) -> None:
        """Sent if the scenario offers logging, and the client wants this level."""

    def can_ask(self, input_request: InputRequest) -> bool:
        """Whether the client has declared the capability for it."""

    async def ask(
        self, asked: Mapping[str, InputRequest], *, signed: bool = True
    ) -> dict[str, Any]:
        """The answers, under the same keys. No key may be used twice in one request.

        In the modern era the tool runs again from its start on each retry, so ask before doing
        anything else. A `signed` answer counts only if the client echoes the `requestState`.
        """

    async def interrupt(self) -> None:
        """Close the connection, if the client can resume the stream."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    # Returns a dict if, and only if, there is an output schema.
    run: Callable[[Context, dict[str, Any]], Awaitable[Content | dict[str, Any]]]
    input_schema: dict[str, Any] = field(default_factory=lambda: {"type": "object"})
    read_only: bool = False
    output_schema: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Prompt:
    name: str
    description: str
    # Each block becomes a message from the user.
    run: Callable[[Context, dict[str, str]], Awaitable[Content]]
    # Name -> description. Each is required.
    arguments: dict[str, str] = field(default_factory=dict)
    # Argument -> the values that completion suggests.
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)


class Scenario:
    # Any of "tools", "prompts", "logging" and "completions" -> whether it declares listChanged.
    offers: dict[str, bool] = {}  # noqa: RUF012
    # Whether the default run resets this scenario after its last step, for the next client.
    starts_over = False
    # False where no requestState has any effect, so that none needs to be verified (input.state).
    uses_request_state = True
    # In place of the run's setting `oauth`, for a scenario that is about signing in.
    oauth: dict[str, Any] | None = None

    def initial(self) -> State:
        return {}

    def resources(self, state: State) -> Sequence[Resource]:
        """Sorted by URI, so that a page is found without looking at the rest."""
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
        """Make the change that was scheduled with `Draft.due`."""

    def ending(self, state: State) -> str | None:
        """After the scenario's last step, the URI of the resource that holds the outcome."""
        return None
