"""The control run has no fault. It shows whether the client can be tested, and its habits."""

from collections.abc import Sequence
from dataclasses import replace

from mcp_sub_server.grading.breaches import breaches
from mcp_sub_server.grading.evidence import OPENINGS, Evidence
from mcp_sub_server.grading.judge import judge
from mcp_sub_server.grading.storms import storm
from mcp_sub_server.grading.terms import FAULTED, FINAL, FIRST, Habits
from mcp_sub_server.grading.wording import quoted_error
from mcp_sub_server.protocol import era, revisions
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.methods import ACKNOWLEDGED
from mcp_sub_server.trace.records import Record

# Nothing changes for so long. A read in the second half of it is no part of the client's start.
QUIET_SECONDS = 1.5
# So many reads after it has subscribed are no start either, whenever they come.
_MAX_FIRST_READS = 3

# What shows that a step was taken, and what to say if it was not.
_Steps = Sequence[tuple[object, str]]


def judge_control(records: Sequence[Record]) -> Habits:
    evidence = Evidence(records)
    clients = evidence.events("client")
    client = clients[-1].fields if clients else {}
    # A client of the modern era need not say who it is.
    is_modern = any(era.has_modern_meta(it.message) for it in evidence.messages[-1:])
    habits = replace(
        evidence.habits,
        name=f"{client.get('name', '')} {client.get('version', '')}".strip(),
        revision=client.get("revision") or (revisions.NEWEST.name if is_modern else None),
        warns=any(
            it.n < final.n for it in evidence.lines("warning") for final in evidence.shown("final")
        ),
    )
    if evidence.terms.workload == "subscribe":
        habits = replace(
            habits,
            prints_at_once=all(_printed_in_time(evidence, it) for it in (FIRST, FAULTED)),
            reopens=len(evidence.events(*OPENINGS)) > 1,
            first_reads=len(evidence.reads(FIRST)),
            waits_for_ack=_waited_for_the_acknowledgment(evidence),
        )
    elif evidence.terms.workload == "call":
        shown = evidence.shown("faulted")
        is_raw = any(it.fields.get("raw") for it in evidence.of_kind("output"))
        habits = replace(habits, prints_result=bool(shown), prints_raw=bool(shown) and is_raw)
    return replace(habits, problem=_problem(evidence, habits))


def longer_quiet(records: Sequence[Record]) -> float | None:
    """How long to wait before the first update, if that must be longer to tell that it polls."""
    evidence = Evidence(records)
    faulted, final = evidence.reads(FAULTED), evidence.reads(FINAL)
    if evidence.terms.workload != "subscribe" or not faulted or not final:
        return None
    if _first_step_not_taken(evidence) or storm(evidence):
        return None
    interval = final[0].time - faulted[0].time
    in_doubt = evidence.events("trial/stalled") or _polls(evidence)
    if interval < QUIET_SECONDS / 2 and not in_doubt:
        return None
    return round(2 * max(QUIET_SECONDS, 2 * interval), 1)


def _printed_in_time(evidence: Evidence, version: int) -> bool:
    lines = evidence.with_token(f"\nversion: {version}\n")
    later = evidence.reads(version + 1)
    return bool(lines and later) and lines[0].n < later[0].n


def _waited_for_the_acknowledgment(evidence: Evidence) -> bool:
    """The control run holds it back for a moment, to see this."""
    listens = evidence.events("subscriptions/listen")
    acks = [it for it in evidence.of_kind("out") if it.fields.get("method") == ACKNOWLEDGED]
    reads = [it for it in evidence.reads(FIRST) if listens and it.n > listens[0].n]
    return bool(acks and reads) and acks[0].n < reads[0].n


def _problem(evidence: Evidence, habits: Habits) -> str:
    if stormed := storm(evidence):
        return f"the client {stormed.reason}"
    if missing := _first_step_not_taken(evidence):
        return f"the client {missing}; {_ending(evidence)}{_advice(evidence)}"
    if evidence.terms.workload == "subscribe" and _polls(evidence):
        return "the client reads without being told to, so a lost update would go unnoticed"
    ending = evidence.first("exit")
    if evidence.first("deadline") or ending is None or ending.fields["code"] != 0:
        return f"the client got the last text, but must then exit 0; {_ending(evidence)}"
    verdict = judge(evidence.records)
    # Nothing was wrong, so to reopen a stream, to warn or to print no result is a habit.
    is_habit = habits.reopens or habits.warns or not habits.prints_result
    if verdict.grade == "pass" or (is_habit and not any(breaches(evidence))):
        return ""
    return f"the client {verdict.reason}"


def _first_step_not_taken(evidence: Evidence) -> str:
    connected = evidence.of_kind("request") or evidence.of_kind("in")
    steps = {"subscribe": _of_a_follower, "tools": _of_a_caller, "call": _of_one_call}
    in_order = ((connected, "never connected"), *steps[evidence.terms.workload](evidence))
    missing = next((text for taken, text in in_order if not taken), "")
    refusals = evidence.events("refused")
    if missing and refusals and not evidence.events("resources/subscribe", "tools/read"):
        missing += f" (it was last refused with: {refusals[-1].fields['message']})"
    return missing


def _of_a_follower(evidence: Evidence) -> _Steps:
    return (
        (_subscriptions(evidence), "never subscribed to the resource"),
        (evidence.events("resources/read"), "never read the resource"),
        (_was_told(evidence) or evidence.reads(FAULTED), "had no stream open when the update came"),
        (evidence.reads(FAULTED) and evidence.reads(FINAL), "did not read again after an update"),
        (
            evidence.shown("faulted") and evidence.shown("final"),
            'did not print each text as a line of JSON, {"uri": ..., "text": ...}',
        ),
    )


def _of_a_caller(evidence: Evidence) -> _Steps:
    return (
        (evidence.events("tools/list"), "never listed the tools"),
        (evidence.reads(FIRST), "never called the tool"),
        (evidence.reads(FINAL), "did not call again until a text said status: reviewed"),
        (
            evidence.shown("faulted") and evidence.shown("final"),
            'did not print each result as a line of JSON, {"text": ...}',
        ),
    )


def _of_one_call(evidence: Evidence) -> _Steps:
    return ((evidence.reads(FAULTED), "never called the tool"),)


def _advice(evidence: Evidence) -> str:
    """Which option would suit this client better."""
    workload, calls = evidence.terms.workload, evidence.requests("tools/call")
    if workload == "subscribe" and evidence.messages and not _subscriptions(evidence):
        used_tools = calls or evidence.requests("tools/list")
        which = "It only used tools" if used_tools else "If it only calls tools"
        return f". {which}: use --workload tools, or --workload call if you cannot change it"
    if workload == "tools" and len(calls) == 1:
        return ". It made one call: use --workload call"
    if workload == "call" and (calls or evidence.requests("tools/list")):
        return ". If it calls a tool of another name, give that with --tool-name"
    return ""


def _subscriptions(evidence: Evidence) -> list[Record]:
    listens = [it for it in evidence.events("subscriptions/listen") if it.fields["uris"]]
    return evidence.events("resources/subscribe") or listens


def _was_told(evidence: Evidence) -> bool:
    return any(it.fields.get("method") == ResourceUpdated.method for it in evidence.records)


def _polls(evidence: Evidence) -> bool:
    if not _was_told(evidence):
        return True
    quiet = evidence.events("trial/watched")[-1].fields["stillness"]
    quiet_from = evidence.events("resource/update")[0].time - quiet / 2
    subscribed = evidence.events("resources/subscribe", "subscriptions/listen")[0]
    reads = [it for it in evidence.reads(FIRST) if it.n > subscribed.n]
    return len(reads) > _MAX_FIRST_READS or any(it.time > quiet_from for it in reads)


def _ending(evidence: Evidence) -> str:
    if deadline := evidence.first("deadline"):
        return f"nothing within {deadline.fields['seconds']:g} s{quoted_error(evidence)}"
    ending = evidence.first("exit")
    if ending is None or ending.fields.get("ended"):
        flooded = ending and ending.fields["ended"] == "flooded"
        return "it flooded its output, and was ended" if flooded else "it was ended"
    return f"it exited with {ending.fields['code']}{quoted_error(evidence)}"
