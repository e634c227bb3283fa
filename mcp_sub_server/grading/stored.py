"""A case as the `trial` event and the `fault` records of a trace hold it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from mcp_sub_server.faults import points
from mcp_sub_server.faults.triggers import Trigger, from_json, to_json
from mcp_sub_server.grading.case import Case, Expectation, Expected, Variant
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.transports import TRANSPORTS
from mcp_sub_server.trace.records import Record

_KINDS = (Case, Expected, Expectation, Variant)


def trial_members(case: Case) -> Json:
    return {"case": case.id, **_graded(case), "definition": to_json(case)}


def fault_members(case: Case, as_fired: Case) -> Json:
    """What turned out otherwise than the `trial` event says, as in a variant."""
    before = _graded(case)
    return {name: value for name, value in _graded(as_fired).items() if value != before[name]}


def _graded(case: Case) -> Json:
    expected = to_json(case.expected)
    return {"class": case.kind, "rule": case.rule, "expected": expected}


def case_from(members: Json) -> Case:
    """`members` are those of the `trial` event, updated with those of each `fault` record."""
    if "definition" not in members:
        return _from_flat_members(members)
    case: Case = from_json(members["definition"], *_KINDS)
    expected = from_json(members["expected"], *_KINDS)
    return replace(case, kind=members["class"], rule=members["rule"], expected=expected)


def to_be_graded(records: Sequence[Record]) -> Sequence[Record]:
    """The first release sent one more update after the deadline, which could only be too late."""
    return list(takewhile(lambda record: record.fields.get("event") != "trial/nudge", records))


def _from_flat_members(members: Json) -> Case:
    """Up to 0.1.0 a trace held no faults, and what is expected was spread over many members."""
    accepts, demands = members["accepts"], members.get("demands", {})
    demanded = {"c.retry": "retry_ms", "c.cursor": "cursors", "rpc.reply": "no_reply"}
    rules = [rule for rule, name in demanded.items() if demands.get(name)]
    misleads, left_waiting = members.get("misleads", False), members.get("left_waiting", False)
    expected = Expected(
        ends=members.get("ends", False),
        gave_up=accepts.get("gave up", "fail"),
        acted=accepts.get("acted", "fail"),
        waited=accepts.get("waited"),
        actions=tuple(Expectation(**action) for action in members.get("expects", ())),
        rules=(*members.get("graded_rules", ()), *rules),
        forbidden_by=members.get("forbidden_by", ""),
        sole_answer=members.get("sole_answer", False),
        repeats=tuple(demands.get("provoked", ())),
        times_out_on=TRANSPORTS if misleads and left_waiting else (),
        misleads=misleads and not left_waiting,
    )
    at = (points.LIST,) if members.get("needs_list") else ()
    return Case(
        members["case"],
        members["class"],
        "",
        members["rule"],
        (Trigger(at, times=None if members.get("lasting") else 1),),
        expected,
        tuple(BY_NAME[name] for name in members.get("revisions", ())),
        tuple(members.get("transports", ())),
        needs=members.get("needs", ""),
    )
