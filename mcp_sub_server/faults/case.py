"""A case is a value: what it claims, when it fires, and a function from steps to other steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.context import FaultContext, InjectionPoint
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import ALL, Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.scenarios.review import URI

Kind = Literal["legal", "illegal", "grey"]
Fault = Callable[[FaultContext], Sequence[Action]]

STREAMABLE, HTTP_SSE, STDIO = TRANSPORTS = ("streamable-http", "http+sse", "stdio")


@dataclass(frozen=True, slots=True)
class On:
    moments: InjectionPoint
    fault: Fault
    # How often, for each moment. None: every time.
    times: int | None = 1
    # Or every time for so many seconds, which a client that backs off can outwait.
    seconds: float = 0
    when: Callable[[FaultContext], object] | None = None
    # It only sets the stage, and so does not count as reaching the fault.
    quiet: bool = False


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    kind: Kind
    description: str
    rule: str
    triggers: tuple[On, ...]
    revisions: tuple[Revision, ...] = ALL
    transports: tuple[str, ...] = TRANSPORTS
    # A public report of a client that this broke.
    report: str | None = None

    # It ends a stream or answers with an error, so giving up is in order whatever its class.
    ends: bool = False
    # The rule forbids acting on the decoy.
    forbidden: bool = False
    # The faulty frame is the only answer, so going on without asking again is acting on it.
    sole_answer: bool = False
    # The transports on which a correct client is left with nothing to go by but its own timeout.
    # No text says how long that is, so to be still waiting at the deadline is no hang.
    left_waiting: tuple[str, ...] = ()
    # For the verdict: the `retry_ms` to wait, the `cursors` given out, that `no_reply` is owed,
    # and the methods whose repeats are `provoked`, and so no storm.
    demands: Json = field(default_factory=dict)
    # What a client must do for the fault to be reached, where not every follower does.
    needs: str = ""

    uri: str = URI
    # Added to the second version's text. A function, since some are megabytes.
    text: Callable[[], str] = str
    # Event ids, priming events and retry are left in.
    resumable: bool = False
    # The server declares logging, and serves logging/setLevel.
    logs: bool = False
    # No update can reach the client, so the first read already gives the final text.
    no_updates: bool = False

    @property
    def group(self) -> str:
        return self.id.partition("/")[0]

    def applies(self, revision: Revision, transport: str) -> bool:
        exists = not (revision.modern and transport == HTTP_SSE)
        return exists and revision in self.revisions and transport in self.transports

    @property
    def accepts(self) -> dict[str, str]:
        return accepted_outcomes(self.kind, ends=self.ends, forbidden=self.forbidden)

    def to_json(self) -> Json:
        return {
            "id": self.id,
            "class": self.kind,
            "rule": self.rule,
            "revisions": [revision.name for revision in self.revisions],
            "transports": list(self.transports),
            "description": self.description,
            "accepts": self.accepts,
            "link": RULES[self.rule].link,
            "report": self.report,
        }


def accepted_outcomes(kind: Kind, *, ends: bool = False, forbidden: bool = False) -> dict[str, str]:
    """What a client may do -> its verdict. An outcome that is not listed is a fail."""
    accepted = {"followed": "pass"}
    if kind == "illegal" or ends:
        accepted["gave up"] = "pass"
    elif kind == "grey":
        accepted["gave up"] = "tolerated"
    if kind != "legal" and not forbidden:
        accepted["acted"] = "tolerated" if kind == "illegal" else "pass"
    return accepted


class Group:
    """Collects the cases of one module, which share a prefix and some defaults.

    Unless it says otherwise, a case applies in the revisions that have its rule.
    """

    def __init__(self, name: str, **defaults: Any) -> None:
        self.cases: list[Case] = []
        self._name = name
        self._defaults = defaults

    def legal(self, slug: str, description: str, rule: str, *triggers: On, **more: Any) -> None:
        self._add("legal", slug, description, rule, triggers, more)

    def illegal(self, slug: str, description: str, rule: str, *triggers: On, **more: Any) -> None:
        self._add("illegal", slug, description, rule, triggers, more)

    def grey(self, slug: str, description: str, rule: str, *triggers: On, **more: Any) -> None:
        self._add("grey", slug, description, rule, triggers, more)

    def _add(
        self, kind: Kind, slug: str, text: str, rule: str, triggers: tuple[On, ...], more: Json
    ) -> None:
        options: Json = {"revisions": RULES[rule].revisions} | self._defaults | more
        if "report" in options:
            options["report"] = f"https://github.com/{options['report']}"
        self.cases.append(Case(f"{self._name}/{slug}", kind, text, rule, triggers, **options))


def always(moments: InjectionPoint, fault: Fault, **more: Any) -> On:
    """For legal traffic: a client must not get by through asking again."""
    return On(moments, fault, times=None, **more)
