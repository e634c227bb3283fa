"""A verdict: a grade, what happened, and the records that show it."""

from typing import Literal, NamedTuple, get_args

Grade = Literal["pass", "tolerated", "fragile", "fail", "inconclusive"]
GRADES: tuple[Grade, ...] = get_args(Grade)

# What happened, whatever its grade. The worst is first. docs/reference/verdicts.md explains each.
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
