"""A verdict: a grade, what happened, and the records that show it."""

from typing import Literal, NamedTuple, get_args

from mcp_sub_server.trace.records import Record

# The exit code by which a client says that its library reported an error.
GAVE_UP = 3
# In a reason, this stands between what the client did and the servers that send the same.
REAL_SERVERS = ". Right or wrong, real servers do this, so a client has to work with it: "

Grade = Literal["pass", "tolerated", "fragile", "fail", "inconclusive"]
GRADES: tuple[Grade, ...] = get_args(Grade)
WORST_FIRST: tuple[Grade, ...] = ("fail", "fragile", "tolerated", "inconclusive", "pass")

# What happened, whatever its grade. The worst is first. docs/reference/workloads.md explains each.
Outcome = Literal[
    "crashed",
    "hung",
    "stormed",
    "garbled",
    "lost a message",
    "broke a rule",
    "session lost",
    "gave up",
    "acted",
    "showed part",
    "recovered",
    "coped",
    "unknown",
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


class Verdict(NamedTuple):
    grade: Grade
    reason: str
    # The numbers of the records that show it.
    records: tuple[int, ...] = ()
    outcome: Outcome = "unknown"
    # Where the fault was injected, in words, such as "the list". Empty if it never was.
    point: str = ""
    # What a pass takes, in words.
    expected: str = ""
    # The rule that the client broke, where that is not the case's own.
    rule: str = ""


def verdict(
    grade: Grade, outcome: Outcome, reason: str, *shown: Record | None, rule: str = ""
) -> Verdict:
    numbers = tuple(sorted({record.n for record in shown if record}))
    return Verdict(grade, reason, numbers, outcome, rule=rule)


def inconclusive(reason: str, *shown: Record | None) -> Verdict:
    return verdict("inconclusive", "unknown", reason, *shown)


def worst(first: Verdict, *others: Verdict) -> Verdict:
    """The earliest of those with the worst grade. Inconclusive ranks just below a pass."""
    return min((first, *others), key=lambda each: WORST_FIRST.index(each.grade))
