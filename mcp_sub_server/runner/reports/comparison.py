"""What changed between the results of two runs. `compare` prints it, and `--baseline` applies it.

Results are paired by case, workload, transport and revision. A client's name has its version in it,
so the name counts only where there are several clients. If a revision was run only before and
another only now, the client has moved on, and the two are compared.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mcp_sub_server import workloads
from mcp_sub_server.grading.verdict import GRADES, WORST_FIRST
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.schema import Checker
from mcp_sub_server.runner.reports.results import FORMAT, PROBLEMS, VERSION

_TEXT = {"type": ["string", "null"]}
_FINDING = {"type": "object", "properties": {"rule": _TEXT}, "required": ["rule"]}
_RESULT = {
    "type": "object",
    "properties": {
        "case": {"type": "string"},
        **dict.fromkeys(("client", "revision", "transport", "workload"), _TEXT),
        **dict.fromkeys(("reason", "requirement"), _TEXT),
        "verdict": {"enum": list(GRADES)},
        "findings": {"type": "array", "items": _FINDING},
    },
    "required": ["case"],
}
_DOCUMENT = {
    "type": "object",
    "properties": {
        "format": {"const": FORMAT},
        "version": {"const": VERSION},
        "results": {"type": "array", "items": _RESULT},
    },
    "required": ["results"],
}
EITHER_PROBLEM = " or ".join(PROBLEMS)


def read_results(data: bytes) -> Json:
    """What `fuzz --json` printed, or a baseline that was written by hand. Raises ValueError."""
    if data.lstrip().startswith((b"<", b"#")):
        raise ValueError("this looks like a report: give the file that `fuzz --json` printed")
    document: Json = json.loads(data)  # which knows the encodings that a shell's `>` may write
    if violation := Checker("results", _DOCUMENT).check(document):
        raise ValueError(str(violation))
    for result in document["results"]:
        result["workload"] = result.get("workload") or workloads.DEFAULT
        # A result with no outcome was written by hand, or before fail and fragile meant what they
        # do now. So it covers both.
        if "outcome" not in result and result.get("verdict", "fail") in PROBLEMS:
            result["verdict"] = EITHER_PROBLEM
        result.setdefault("verdict", EITHER_PROBLEM)
    return document


class Pair(NamedTuple):
    old: Json
    new: Json

    @property
    def has_changed(self) -> bool:
        verdicts = {self.old["verdict"], self.new["verdict"]}
        is_covered = EITHER_PROBLEM in verdicts and not verdicts.isdisjoint(PROBLEMS)
        return len(verdicts) > 1 and not is_covered

    @property
    def has_new_cause(self) -> bool:
        """A known fail must not hide what breaks next in the same case."""
        both_fail = self.old["verdict"] == self.new["verdict"] == "fail"
        return both_fail and "findings" in self.old and bool(_causes(self.new) - _causes(self.old))

    @property
    def is_worse(self) -> bool:
        if self.has_new_cause:
            return True
        old, new = (result["verdict"].replace(EITHER_PROBLEM, "fail") for result in self)
        if "inconclusive" in (old, new):
            return self.has_changed and new in ("inconclusive", *PROBLEMS)
        return self.has_changed and WORST_FIRST.index(new) < WORST_FIRST.index(old)

    @property
    def is_better(self) -> bool:
        return self.has_changed and not self.is_worse


def _causes(result: Json) -> set[str]:
    musts = {each["rule"] for each in result.get("findings", ()) if each.get("level") == "MUST"}
    is_by_a_must = result.get("outcome") == "broke a rule" and result.get("requirement") in musts
    return musts if is_by_a_must else {*musts, "the case"}


@dataclass(slots=True)
class Comparison:
    pairs: list[Pair] = field(default_factory=list)
    only_old: list[Json] = field(default_factory=list)
    only_new: list[Json] = field(default_factory=list)

    @property
    def revision_changes(self) -> list[str]:
        moves = ((old.get("revision"), new.get("revision")) for old, new in self.pairs)
        return [
            f"the revision changed from {old} to {new}, so the cases that ran in both are compared"
            for old, new in dict.fromkeys(moves)
            if old and new and old != new
        ]


def compare(old: Sequence[Json], new: Sequence[Json]) -> Comparison:
    keys = ["workload", "transport"]
    if any(len({result.get("client") for result in run} - {None}) > 1 for run in (old, new)):
        keys.append("client")
    successors = _successors(old, new)
    by_case: dict[str, list[Json]] = defaultdict(list)
    for result in new:
        by_case[result["case"]].append(result)

    comparison = Comparison()
    for before in old:
        wanted = {key: before.get(key) for key in keys}
        wanted["revision"] = successors.get(before.get("revision") or "", before.get("revision"))
        # What an entry leaves out matches anything.
        pairs = [
            Pair(before, now)
            for now in by_case[before["case"]]
            if all(value in (None, now.get(key)) for key, value in wanted.items())
        ]
        comparison.pairs += pairs
        comparison.only_old += [] if pairs else [before]
    paired = {id(pair.new) for pair in comparison.pairs}
    comparison.only_new = [result for result in new if id(result) not in paired]
    return comparison


def _successors(old: Sequence[Json], new: Sequence[Json]) -> dict[str, str]:
    """A revision that is no longer run -> the one that is run in its place."""
    before, now = ({result.get("revision") for result in run} for run in (old, new))
    gone = [name for name in BY_NAME if name in before - now]
    added = [name for name in BY_NAME if name in now - before]
    return dict(zip(gone, added, strict=False))


def name_of(result: Json) -> str:
    workload = result["workload"] if result["workload"] != workloads.DEFAULT else None
    parts = result["case"], result.get("revision"), result.get("transport"), workload
    return " ".join(filter(None, parts))
