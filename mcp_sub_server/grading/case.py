"""A case is one value: its id, its class, what is sent, the rule, the faults, what is expected.

The value goes into the trace as it is, so a verdict needs no catalogue.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mcp_sub_server.faults import points
from mcp_sub_server.faults.triggers import Trigger
from mcp_sub_server.grading.verdict import WORST_FIRST, Grade
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO, STREAMABLE, TRANSPORTS

Legality = Literal["legal", "grey", "illegal"]
LEGAL: Legality = "legal"
GREY: Legality = "grey"
ILLEGAL: Legality = "illegal"

_GROUP_TRANSPORTS = {"sse": (STREAMABLE, HTTP_SSE), "http": (STREAMABLE,), "stdio": (STDIO,)}
# What a client must do to reach a point, or to meet a trigger's condition that is not False.
_NEEDS = {
    points.PROBE: "try server/discover on a legacy server",
    points.PONG: "send a ping",
    points.DELETE: "end its session with DELETE",
    points.STREAM_URL: "POST to the URL first, to find out the transport",
    points.REGISTER: "register dynamically",
    "http_version": "use HTTP/1.1",
    "offers_gzip": "offer gzip in Accept-Encoding",
    "has_integer_id": "use integer ids",
    "has_progress_token": "give its requests a progress token",
    "declares_form": "declare form elicitation",
    "declares_url": "declare URL elicitation",
    "is_subscribed": "read after it subscribes",
    "hears_resource_list": "ask for changes of the resource list in its listen",
}


@dataclass(frozen=True)
class Expectation:
    """Something that the client must do after the fault, or must not."""

    # Follows "It has to", as in "start a new session".
    action: str
    # The grade if the client does otherwise.
    otherwise: Grade
    rule: str = ""
    forbidden: bool = False

    # What counts as doing it. All that are given must hold of one request.
    # A message that has these members, and perhaps others.
    message: Json | None = None
    verb: str = ""
    # A header's name, and how its value begins.
    header: tuple[str, str] | None = None
    path_ending: str = ""
    # Or else: printing a line with this member.
    prints: str = ""

    # It binds only a client that was sent this HTTP status.
    after_status: int = 0
    # It holds only until the server sends the correct message, which follows the faulty one.
    before_right_frame: bool = False


@dataclass(frozen=True)
class Expected:
    """Where a case is graded otherwise than by its class alone."""

    # The fault ends a stream, or is an error response.
    ends: bool = False
    # The request at the fault gets no usable response, so to report an error for it is right.
    # After "for now" another try would work. After "for good" there is nothing to go on with.
    fails: Literal["", "for now", "for good"] = ""
    # A client that declares this capability has promised to handle the case, and fails if not.
    promised_by: str = ""
    # The grades of a client that gives up, that acts on the faulty message, or that waits on.
    gave_up: Grade | None = None
    acted: Grade | None = None
    waited: Grade | None = None
    # The grade of a host that withholds the tool from its model, because of the tool's schema.
    withheld: Grade = "tolerated"
    actions: tuple[Expectation, ...] = ()
    # The rules that the case is about. To break one after the fault decides the verdict.
    rules: tuple[str, ...] = ()
    # The rule that forbids acting on the faulty message.
    forbidden_by: str = ""
    # No correct message follows the faulty one, so a client that goes on has acted on it.
    sole_answer: bool = False
    # The methods that the fault gives a client cause to repeat, so that repeats are no storm.
    repeats: tuple[str, ...] = ()
    # The transports on which a correct client can notice the fault only by its own timeout.
    times_out_on: tuple[str, ...] = ()
    # A correct client may take the faulty message as a reason to wait for ever.
    misleads: bool = False


@dataclass(frozen=True, init=False)
class Variant:
    """Members of a case, or of `Expected`, that differ by revision, transport or workload."""

    places: tuple[Revision | str, ...]
    changes: Json

    def __init__(self, *places: Revision | str, **changes: Any) -> None:
        vars(self).update(places=places, changes=changes)

    def covers(self, revision: Revision, transport: str, workload: str) -> bool:
        revisions = [place for place in self.places if isinstance(place, Revision)]
        transports = [place for place in self.places if place in TRANSPORTS]
        workloads = [place for place in self.places if place not in (*revisions, *transports)]
        return (
            (not revisions or revision in revisions)
            and (not transports or transport in transports)
            and (not workloads or workload in workloads)
        )


@dataclass(frozen=True)
class Case:
    # GROUP/NAME
    id: str
    kind: Legality
    description: str
    rule: str
    triggers: tuple[Trigger, ...]
    expected: Expected = field(default_factory=Expected)

    # By default, the revisions that have its rule and the transports that its group is about.
    revisions: tuple[Revision, ...] = ()
    transports: tuple[str, ...] = ()
    variants: tuple[Variant, ...] = ()
    # Settings for the workload, which says what it takes.
    serves: Json = field(default_factory=dict)
    # What a client must do for the fault to be reached, where not every client does. By default,
    # what the point or the conditions of the first trigger call for.
    needs: str = ""
    # A public report of a client that this broke, as a path on github.com.
    report: str = ""
    # The real servers that send this. A client that cannot work with them is at best fragile.
    servers: tuple[str, ...] = ()
    # `fuzz --smoke` runs it: real servers send it, or it has broken a real client and is quick.
    smoke: bool = False
    # The cases that were joined with "+" to make this one.
    parts: tuple["Case", ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            revisions=self.revisions or RULES[self.rule].revisions,
            transports=self.transports or _GROUP_TRANSPORTS.get(self.group, TRANSPORTS),
        )
        if self.triggers and not self.needs:
            vars(self).update(needs=self._needs_of(self.triggers[0]))

    def _needs_of(self, trigger: Trigger) -> str:
        if trigger.points == (points.HELLO,) and any(each.modern for each in self.revisions):
            return "send server/discover, which the modern era leaves to it"
        names = (*trigger.points, *(name for name, wanted in trigger.when.items() if wanted))
        return next((_NEEDS[name] for name in names if name in _NEEDS), "")

    @property
    def group(self) -> str:
        return self.id.partition("/")[0]

    @property
    def each_part(self) -> tuple["Case", ...]:
        return self.parts or (self,)

    def at(self, revision: Revision, transport: str, workload: str) -> "Case":
        """The case with its variants for this revision, transport and workload applied."""
        if self.parts:
            return joined([part.at(revision, transport, workload) for part in self.parts])
        case = self
        for variant in self.variants:
            if variant.covers(revision, transport, workload):
                own = {name: v for name, v in variant.changes.items() if name in vars(case)}
                others = {name: v for name, v in variant.changes.items() if name not in own}
                case = replace(case, **own, expected=replace(case.expected, **others))
        return case

    @property
    def must_get_through(self) -> bool:
        """The traffic is legal and nothing ends, so the client has no reason to lose any."""
        return self.kind == LEGAL and not self.expected.ends

    @property
    def fires_every_time(self) -> bool:
        return any(trigger.times is None and not trigger.setup for trigger in self.triggers)

    @property
    def grade_if_acted(self) -> Grade:
        by_class: dict[Legality, Grade] = {LEGAL: "fail", GREY: "pass", ILLEGAL: "tolerated"}
        return "fail" if self.expected.forbidden_by else self.expected.acted or by_class[self.kind]


def joined(cases: Sequence[Case]) -> Case:
    """All the cases at once. A client may do whatever one of them allows."""
    worst = max(cases, key=lambda case: (LEGAL, GREY, ILLEGAL).index(case.kind))
    each = [case.expected for case in cases]
    # Only a case that sends something to act on has a say in the grade for that.
    tempting = [case for case in cases if case.expected.sole_answer or "${decoy" in repr(case)]
    acted = _mildest([case.grade_if_acted for case in tempting or cases])
    expected = Expected(
        ends=any(one.ends for one in each),
        fails=min((one.fails for one in each if one.fails), default=""),
        promised_by=next((one.promised_by for one in each if one.promised_by), ""),
        gave_up=next((one.gave_up for one in each if one.gave_up), None),
        acted=acted,
        waited=next((one.waited for one in each if one.waited), None),
        actions=tuple(action for one in each for action in one.actions),
        rules=tuple(rule for one in each for rule in one.rules),
        forbidden_by=max(one.forbidden_by for one in each) if acted == "fail" else "",
        sole_answer=any(one.sole_answer for one in each),
        repeats=tuple(method for one in each for method in one.repeats),
        times_out_on=tuple(transport for one in each for transport in one.times_out_on),
        misleads=any(one.misleads for one in each),
    )
    return Case(
        "+".join(case.id for case in cases),
        worst.kind,
        " ".join(case.description for case in cases),
        worst.rule,
        tuple(trigger for case in cases for trigger in case.triggers),
        expected,
        tuple(r for r in worst.revisions if all(r in case.revisions for case in cases)),
        tuple(t for t in worst.transports if all(t in case.transports for case in cases)),
        serves={name: value for case in cases for name, value in case.serves.items()},
        needs=", and ".join(dict.fromkeys(case.needs for case in cases if case.needs)),
        parts=tuple(cases),
    )


def _mildest(grades: Sequence[Grade]) -> Grade:
    return max(grades, key=WORST_FIRST.index)
