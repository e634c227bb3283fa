"""What a verdict must know of the case and of the client. Both are records in the trace.

docs/reference/trace.md lists the members. One that an older trace lacks takes its default.
"""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, TypeVar

from mcp_sub_server.grading.verdict import Grade
from mcp_sub_server.protocol.jsonrpc import Json

T = TypeVar("T")
Kind = Literal["legal", "illegal", "grey"]

# The three versions of the text that a case serves. The second has the fault.
FIRST, FAULTED, FINAL = 1, 2, 3
# The version that the trace gives to a read of the decoy.
DECOY = 0


@dataclass(frozen=True, slots=True)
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
    # Or else: printing a line with this member, such as "tools".
    prints: str = ""

    # It binds only a client that was sent this HTTP status.
    after_status: int = 0
    # It holds only until the server sends the right frame, which follows the faulty one.
    before_right_frame: bool = False


@dataclass(frozen=True, slots=True)
class Demands:
    # How long the case tells the client to wait before it reconnects.
    retry_ms: int = 0
    # Those that the case gives out.
    cursors: tuple[str, ...] = ()
    # The case sends a notification that a client may be tempted to answer.
    no_reply: bool = False
    # The methods that the case gives a client cause to repeat, so that repeats are no storm.
    provoked: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Terms:
    """The `trial` event. A `fault` record repeats the members that turn out otherwise."""

    case: str
    kind: Kind
    rule: str
    # What a client may do -> its grade. Anything else is a fail.
    accepts: dict[str, Grade]
    workload: str = "subscribe"
    revisions: tuple[str, ...] = ()
    transports: tuple[str, ...] = ()
    # What a pass takes, in words.
    evidence: str = ""
    expects: tuple[Expectation, ...] = ()
    # To break one of these after the fault decides the verdict. Any other rule is only a finding.
    graded_rules: tuple[str, ...] = ()
    # The rule that forbids acting on the decoy, where that is not the case's own.
    forbidden_by: str = ""
    demands: Demands = field(default_factory=Demands)
    # What a client must do to reach the fault.
    needs: str = ""
    # A part of the case is in the list of tools, such as a schema that the result then breaks.
    needs_list: bool = False

    # It ends a stream or answers with an error, so a client may give up.
    ends: bool = False
    # No right frame follows the faulty one.
    sole_answer: bool = False
    # It fires every time.
    lasting: bool = False
    # The client has cause to wait. If `left_waiting`, only its own timeout can end that.
    misleads: bool = False
    left_waiting: bool = False
    # The second text is sent unharmed.
    intact: bool = True
    # The result has more than one text block in it, so a host may choose what its model sees.
    several_parts: bool = False
    # For a mutation, where it breaks the schema.
    flaw: str | None = None

    # The token of the decoy. Then the token and the SHA-256 of the "faulted" and the "final" text.
    decoy: str = ""
    tokens: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)

    @property
    def must_get_through(self) -> bool:
        """The traffic is legal and nothing ends, so the client has no reason to lose any."""
        return self.kind == "legal" and not self.ends

    def to_fields(self) -> Json:
        members = asdict(self)
        members["class"] = members.pop("kind")
        return members

    @classmethod
    def from_fields(cls, members: Json) -> "Terms":
        nested = {
            "kind": members["class"],
            "expects": tuple(_load(Expectation, it) for it in members.get("expects", ())),
            "demands": _load(Demands, members.get("demands", {})),
        }
        return _load(cls, members | nested)


@dataclass(frozen=True, slots=True)
class Habits:
    """What the control run showed of a client, for which each case then allows."""

    # Why the client cannot be tested. Empty if it can.
    problem: str = ""
    name: str = ""
    # The revision that it chose.
    revision: str | None = None
    # "command", "agent" or "bridge".
    driver: str = "command"
    # Its library reports errors to a callback even when nothing is wrong.
    warns: bool = False

    # Of a follower. It prints each text as it reads it, and not only as it exits.
    prints_at_once: bool = False
    # It closes its stream and opens another, even when nothing is wrong.
    reopens: bool = False
    # How often it reads as it starts.
    first_reads: int = 1
    # It does not read until its listen is acknowledged, so a read shows that it saw that.
    waits_for_ack: bool = False

    # Of a program that makes one call. It prints the result; it prints the response as it came.
    prints_result: bool = True
    prints_raw: bool = False

    def to_fields(self) -> Json:
        return asdict(self)

    @classmethod
    def from_fields(cls, members: Json) -> "Habits":
        return _load(cls, members)


def _load(kind: type[T], members: Json) -> T:
    known: Any = kind
    given = {it.name: members[it.name] for it in fields(known) if it.name in members}
    return kind(**{name: tuple(it) if type(it) is list else it for name, it in given.items()})
