"""The fault case that a trace names, and the verdict on it, as `fuzz` would give it."""

from collections.abc import Sequence

from mcp_sub_server import workloads
from mcp_sub_server.grading.judge import Judge
from mcp_sub_server.grading.verdict import Verdict
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.catalogue import judge_of
from mcp_sub_server.workloads.unwatched import verdict_on


def case_and_verdict(records: Sequence[Record]) -> Json:
    judge = judge_of(records)
    if judge.trial:
        case, workload = judge.case, judge.trial.get("workload", workloads.DEFAULT)
        return {
            "case": case.id,
            "terms": {"class": case.kind, "rule": case.rule, "workload": workload},
            "verdict": (
                _of_the_control_run(judge)
                if case.id == "control"
                else _of_a_case(judge, verdict_on(records))
            ),
        }
    # An injected fault has no `trial` event, and so no verdict. But a gap may have swallowed one.
    case_id = judge.faults[-1].fields["case"] if judge.faults else None
    has_gap = case_id and records[0].kind == "gap"
    return {"case": case_id, "verdict": _of_a_case(judge, judge.verdict()) if has_gap else None}


def finding_of(verdict: Json | None, findings: Sequence[Json], revision: str | None) -> list[Json]:
    """The rule that a verdict cites, if no message broke it: the client omitted something."""
    rule = verdict and verdict.get("rule")
    if (
        not verdict
        or not rule
        or any(f["rule"] == rule and f["side"] == "client" for f in findings)
    ):
        return []
    found = {"rule": rule, "level": RULES[rule].level, "detail": f"the client {verdict['reason']}"}
    return [
        found | {"count": 1, "records": verdict["records"], "side": "client", "revision": revision}
    ]


def _of_a_case(judge: Judge, verdict: Verdict) -> Json:
    # Most faults fire once, so a later client must not take the verdict for its own.
    wires = {fault.wire for fault in judge.faults}
    names = (record.fields.get("client") for record in judge.records if record.wire in wires)
    return {
        "grade": verdict.grade,
        "label": verdict.grade,
        "outcome": None if verdict.outcome == "unknown" else verdict.outcome,
        "reason": verdict.reason,
        "expected": None if verdict.grade == "pass" else verdict.expected,
        "rule": verdict.rule,
        "records": verdict.records,
        "wire_only": not judge.is_watched,
        "client": next(filter(None, names), None),
    }


def _of_the_control_run(judge: Judge) -> Json:
    """It has no fault, and asks more than a case does: that the client can be tested at all."""
    problem = judge.control().problem
    return {
        "grade": "fail" if problem else "pass",
        "label": "the control run failed" if problem else "the control run passed",
        "reason": problem or "the client follows plain traffic, so it can be tested",
        "records": [],
        "of_control_run": True,
    }
