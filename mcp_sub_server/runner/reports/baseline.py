"""A baseline is the JSON of an earlier run. The problems that it lists do not fail this one."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence

from mcp_sub_server import workloads
from mcp_sub_server.grading.verdict import GRADES
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.transports import TRANSPORTS
from mcp_sub_server.protocol.violation import Checker
from mcp_sub_server.runner.reports.results import (
    FORMAT,
    PROBLEMS,
    VERSION,
    Report,
    Result,
    Suite,
)

_TEXT = {"type": ["string", "null"]}
_ENTRY = {
    "type": "object",
    "properties": {
        "case": {"type": "string"},
        **dict.fromkeys(("client", "revision", "transport", "workload"), _TEXT),
        "verdict": {"enum": list(GRADES)},
    },
    "required": ["case"],
}
_BASELINE = {
    "type": "object",
    "properties": {
        "format": {"const": FORMAT},
        "version": {"const": VERSION},
        "results": {"type": "array", "items": _ENTRY},
    },
    "required": ["results"],
}


def read_baseline(data: bytes) -> Json:
    """Raises ValueError."""
    document: Json = json.loads(data)  # which knows the encodings that a shell's `>` may write
    if violation := Checker("baseline", _BASELINE).check(document):
        raise ValueError(str(violation))
    for entry in document["results"]:
        entry["workload"] = entry.get("workload") or workloads.DEFAULT
        # An entry with no outcome was written by hand, or before fail and fragile meant what they
        # do now. So it covers both.
        if "outcome" not in entry and entry.get("verdict") in PROBLEMS:
            del entry["verdict"]
    return document


def apply_baseline(baseline: Json, report: Report, case_ids: Collection[str]) -> None:
    """Marks the results that are known or no longer tested, and lists the stale entries."""
    # A client's name has its version in it. Where there is only one, a baseline outlives that.
    several_clients = len({suite.client for suite in report.suites}) > 1
    keys = ("client", "revision", "transport") if several_clients else ("revision", "transport")
    by_case: dict[str, list[tuple[Suite, Result]]] = defaultdict(list)
    for suite in report.suites:
        for result in suite.results if not suite.control_failure else ():
            by_case[result.case].append((suite, result))

    for entry in baseline["results"]:
        results = [it for suite, it in by_case[entry["case"]] if _is_about(entry, suite, keys)]
        verdict = entry.get("verdict", "fail")
        if verdict in PROBLEMS:
            for result in results:
                result.known |= _covers(entry, result)
            if why := _why_stale(entry, results, case_ids):
                name = " ".join(entry[key] for key in ("case", *keys) if entry.get(key))
                report.stale.append(f"{name}: {why}")
        elif verdict != "inconclusive":
            for result in results:
                result.no_longer_tested = not result.is_conclusive


def _is_about(entry: Json, suite: Suite, keys: Sequence[str]) -> bool:
    same_workload = entry["workload"] == suite.workload
    return same_workload and all(entry.get(key) in (None, getattr(suite, key)) for key in keys)


def _covers(entry: Json, result: Result) -> bool:
    return result.is_problem and entry.get("verdict") in (None, result.verdict.grade)


def _why_stale(entry: Json, results: Sequence[Result], case_ids: Collection[str]) -> str:
    if not entry["case"].startswith("mutation/") and set(entry["case"].split("+")) - set(case_ids):
        return "there is no such case"
    for key, names in (
        ("revision", BY_NAME),
        ("transport", TRANSPORTS),
        ("workload", workloads.NAMES),
    ):
        if entry.get(key) not in (None, *names):
            return f"there is no such {key}"
    grades = {result.verdict.grade for result in results if result.is_conclusive}
    if grades and not any(result.known for result in results):
        return f"it is now {' or '.join(sorted(grades))}"
    return ""
