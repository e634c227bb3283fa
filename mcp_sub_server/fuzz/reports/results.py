"""The results of a fuzz run, their form as JSON, and baselines, which have that form too."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mcp_sub_server.analysis.findings import Finding
from mcp_sub_server.analysis.verdicts.judge import GRADES, Verdict
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.violation import Checker

FORMAT = "mcp-sub-server-results"
VERSION = 1
BAD = ("fail", "fragile")

_KEYS = ("case", "client", "revision", "transport")


@dataclass(slots=True)
class Result:
    case: str
    kind: str
    description: str
    rule: str
    client: str
    # None if the control failed before it could show one.
    revision: str | None
    transport: str
    verdict: Verdict
    # Runs this case alone.
    command: str = ""
    findings: Sequence[Finding] = ()
    # For the report: each record's number, kind and text.
    log: Sequence[tuple[int, str, str]] = ()
    seconds: float = 0
    # The baseline has it.
    known: bool = False
    more: Json = field(default_factory=dict)

    @property
    def is_new_problem(self) -> bool:
        return self.verdict.grade in BAD and not self.known

    def to_json(self) -> Json:
        return {
            "case": self.case,
            "revision": self.revision,
            "transport": self.transport,
            "verdict": self.verdict.grade,
            "reason": self.verdict.reason,
            "client": self.client,
            "class": self.kind,
            "rule": self.rule,
            "records": list(self.verdict.records),
            "command": self.command,
            "findings": [finding.to_json() for finding in self.findings],
            "known": self.known,
            **self.more,
        }


def tally(results: Sequence[Result]) -> dict[str, int]:
    counts = Counter(result.verdict.grade for result in results)
    return {grade: counts[grade] for grade in GRADES}


def read_baseline(data: bytes) -> list[Json]:
    """The known problems in what `--json` printed. Raises ValueError."""
    document = json.loads(data)  # which knows the encodings that a shell's `>` may have written
    text = {"type": ["string", "null"]}
    entry = {
        "type": "object",
        "properties": {**dict.fromkeys(_KEYS, text), "verdict": {"enum": list(GRADES)}},
        "required": ["case"],
    }
    schema = {
        "type": "object",
        "properties": {
            "format": {"const": FORMAT},
            "version": {"const": VERSION},
            "results": {"type": "array", "items": entry},
        },
        "required": ["results"],
    }
    if violation := Checker("baseline", schema).check(document):
        raise ValueError(str(violation))
    return [it for it in document["results"] if it.get("verdict", "fail") in BAD]


def apply_baseline(
    baseline: Sequence[Json], results: Sequence[Result], case_ids: Collection[str]
) -> list[str]:
    """Mark the results that are known, and say which entries are stale.

    What an entry leaves out matches anything. The client counts only where there are several.
    """
    keys = _KEYS if len({result.client for result in results}) > 1 else ("case", *_KEYS[2:])
    stale = []
    for entry in baseline:
        same = [it for it in results if all(entry.get(k) in (None, getattr(it, k)) for k in keys)]
        grades = {result.verdict.grade for result in same} - {"inconclusive"}
        for result in same:
            grade = result.verdict.grade
            result.known |= grade in BAD and entry.get("verdict", grade) == grade
        name = " ".join(entry[key] for key in keys if entry.get(key))
        if not same and entry["case"] not in case_ids and not entry["case"].startswith("mutation/"):
            stale.append(f"{name}: there is no such case")
        elif grades and not any(result.known for result in same):
            stale.append(f"{name}: it is now {' or '.join(sorted(grades))}")
    return stale
