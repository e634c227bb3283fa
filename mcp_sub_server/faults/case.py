"""A case is a value: what it claims, when it fires, and a function from steps to other steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.context import FaultContext
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Demands, Expectation, Kind, Terms
from mcp_sub_server.grading.verdict import Grade
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import ALL, Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.server.scenarios.settings import WORKLOADS

Fault = Callable[[FaultContext], Sequence[Action]]

STREAMABLE, HTTP_SSE, STDIO = TRANSPORTS = ("streamable-http", "http+sse", "stdio")
SUBSCRIBE, TOOLS, CALL = WORKLOADS


@dataclass(frozen=True, slots=True)
class On:
    """A trigger: at which points, and how often, a fault takes the place of the right steps."""

    points: InjectionPoint
    fault: Fault
    # How often, at each point. None: every time.
    times: int | None = 1
    # Or every time for so many seconds, which a client that backs off can outwait.
    seconds: float = 0
    when: Callable[[FaultContext], object] | None = None
    # It only prepares for the fault, and so does not count as reaching it.
    setup: bool = False
    # The client is meant to send the same request again, and is then served the same version.
    retried: bool = False


def always(points: InjectionPoint, fault: Fault, **more: Any) -> On:
    """For legal traffic: it fires every time, so that a client cannot pass by retrying."""
    return On(points, fault, times=None, **more)


class Where:
    """Members of a case that are different in some revisions, transports or workloads."""

    def __init__(self, *places: Revision | str, **changes: Any) -> None:
        self._places = places
        self.changes = changes

    def covers(self, revision: Revision, transport: str, workload: str) -> bool:
        """For each of revision, transport and workload, it names either this one or none at all."""
        chosen = ((revision, ALL), (transport, TRANSPORTS), (workload, WORKLOADS))
        return all(
            one in self._places or set(kind).isdisjoint(self._places) for one, kind in chosen
        )


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    kind: Kind
    description: str
    rule: str
    triggers: tuple[On, ...]

    # Where it applies. A workload must also have a point at which it fires.
    revisions: tuple[Revision, ...] = ALL
    transports: tuple[str, ...] = TRANSPORTS
    workloads: tuple[str, ...] = WORKLOADS
    variants: tuple[Where, ...] = ()
    # What a client must do for the fault to be reached, where not every client does.
    needs: str = ""
    # A public report of a client that this broke.
    report: str | None = None

    # How it is graded. `Terms` explains those that it shares.
    ends: bool = False
    sole_answer: bool = False
    forbidden_by: str = ""
    expects: tuple[Expectation, ...] = ()
    graded_rules: tuple[str, ...] = ()
    demands: Demands = field(default_factory=Demands)
    # The grades of "gave up", "acted" and "waited", where they are not those of its class.
    grades: dict[str, Grade] = field(default_factory=dict)
    # The transports on which a correct client can notice the fault only by its own timeout.
    left_waiting: tuple[str, ...] = ()

    # What is served.
    uri: str = URI
    # Added to the second version's text. A function, since some are megabytes.
    text: Callable[[], str] = str
    # Event ids, priming events and retry are left in.
    resumable: bool = False
    # More capabilities, as in `Scenario.offers`.
    offers: dict[str, bool] = field(default_factory=dict)
    # No update can reach a follower, so its first read already gives the final text.
    no_updates: bool = False

    @property
    def group(self) -> str:
        return self.id.partition("/")[0]

    def at(self, revision: Revision, transport: str, workload: str = SUBSCRIBE) -> "Case":
        """The case with its variants for this revision, transport and workload applied."""
        case = self
        for variant in self.variants:
            if variant.covers(revision, transport, workload):
                case = replace(case, **variant.changes)
        return case

    def applies(self, revision: Revision, transport: str, workload: str = SUBSCRIBE) -> bool:
        exists = not (revision.modern and transport == HTTP_SSE)
        listed = revision in self.revisions and transport in self.transports
        triggers = self.at(revision, transport, workload).triggers
        fires = any(it.points.within(workload) for it in triggers if not it.setup)
        return exists and listed and workload in self.workloads and fires

    def in_workload(self, workload: str) -> bool:
        places = ((revision, it) for revision in self.revisions for it in self.transports)
        return any(self.applies(*place, workload) for place in places)

    @property
    def accepts(self) -> dict[str, Grade]:
        accepted = accepted_by_class(self.kind, ends=self.ends) | self.grades
        if self.forbidden_by:
            accepted.pop("acted", None)
        return accepted

    def evidence(self, workload: str = SUBSCRIBE) -> str:
        """What a client must do to pass, in words."""
        gets_through = self.kind == "legal" and not self.ends
        if workload == CALL:
            sentence = "It prints the token and exits 0"
        elif gets_through and not self.no_updates:
            sentence = "It shows the second text intact and then the final one, with no error"
        else:
            sentence = "It goes on to the final text"
        if self.accepts.get("gave up") == "pass":
            sentence += ", or promptly reports an error"
        sentences = [sentence]
        if self.kind != "legal" and self.accepts.get("acted") != "pass":
            sentences.append("It does not act on the faulty frame")
        sentences += [
            f"It {'must not' if it.forbidden else 'has to'} {it.action}" for it in self.expects
        ]
        if self.graded_rules:
            sentences.append(f"It does not break {' or '.join(self.graded_rules)}")
        return ". ".join(sentences) + "."

    def terms(self, workload: str) -> Terms:
        """The criteria for its verdict, without the tokens, which each run draws for itself."""
        return Terms(
            self.id,
            self.kind,
            self.rule,
            self.accepts,
            workload,
            revisions=tuple(revision.name for revision in self.revisions),
            transports=self.transports,
            evidence=self.evidence(workload),
            expects=self.expects,
            graded_rules=self.graded_rules,
            forbidden_by=self.forbidden_by,
            demands=self.demands,
            needs=self.needs,
            needs_list=self.group == "tools"
            and any(InjectionPoint.LIST in it.points for it in self.triggers),
            ends=self.ends,
            sole_answer=self.sole_answer,
            lasting=any(it.times is None and not it.setup for it in self.triggers),
            left_waiting=bool(self.left_waiting),
        )

    def to_json(self) -> Json:
        workloads = [it for it in self.workloads if self.in_workload(it)]
        return {
            "id": self.id,
            "class": self.kind,
            "rule": self.rule,
            "revisions": [revision.name for revision in self.revisions],
            "transports": list(self.transports),
            "workloads": workloads,
            "description": self.description,
            "evidence": self.evidence(workloads[0]),
            "accepts": self.accepts,
            "link": RULES[self.rule].link,
            "report": self.report,
        }


def accepted_by_class(kind: Kind, *, ends: bool = False) -> dict[str, Grade]:
    """What a client may do -> its grade. Anything that is not listed is a fail."""
    accepted: dict[str, Grade] = {"followed": "pass"}
    if kind == "illegal" or ends:
        accepted["gave up"] = "pass"
    elif kind == "grey":
        accepted["gave up"] = "tolerated"
    if kind != "legal":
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

    def legal(
        self, slug: str, description: str, rule: str, *parts: On | Where, **more: Any
    ) -> None:
        self._add("legal", slug, description, rule, parts, more)

    def illegal(
        self, slug: str, description: str, rule: str, *parts: On | Where, **more: Any
    ) -> None:
        self._add("illegal", slug, description, rule, parts, more)

    def grey(self, slug: str, description: str, rule: str, *parts: On | Where, **more: Any) -> None:
        self._add("grey", slug, description, rule, parts, more)

    def _add(
        self, kind: Kind, slug: str, text: str, rule: str, parts: Sequence[On | Where], more: Json
    ) -> None:
        options: Json = {"revisions": RULES[rule].revisions} | self._defaults | more
        if "report" in options:
            options["report"] = f"https://github.com/{options['report']}"
        options["variants"] = tuple(it for it in parts if isinstance(it, Where))
        triggers = tuple(it for it in parts if isinstance(it, On))
        self.cases.append(Case(f"{self._name}/{slug}", kind, text, rule, triggers, **options))
