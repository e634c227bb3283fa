"""From the trace of one case to its verdict. It reads no clock, so a saved trace gives the same."""

from collections.abc import Iterator, Sequence

from mcp_sub_server.grading import expectations
from mcp_sub_server.grading.breaches import breaches
from mcp_sub_server.grading.endings import bad_ending
from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.grading.storms import storm
from mcp_sub_server.grading.terms import FINAL
from mcp_sub_server.grading.verdict import Verdict, inconclusive, verdict, worst
from mcp_sub_server.grading.wording import point_of, quoted
from mcp_sub_server.grading.workloads import call, subscribe, tools
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.trace.records import Record

_BY_ITS_OUTPUT = {
    "subscribe": subscribe.by_its_output,
    "tools": tools.by_its_output,
    "call": call.by_its_output,
}
_BY_THE_WIRE = {
    "subscribe": subscribe.by_the_wire,
    "tools": tools.by_the_wire,
    "call": call.by_the_wire,
}


def judge(records: Sequence[Record]) -> Verdict:
    evidence = Evidence(records)
    expected = evidence.terms.evidence if evidence.has_terms else ""
    if unusable := _nothing_to_judge(evidence):
        return unusable._replace(expected=expected)
    by_result = _by_output_and_exit(evidence) if evidence.watched else _by_the_wire(evidence)
    # Of equal grades the first stands, so a broken rule is named ahead of what came of it.
    found = worst(*breaches(evidence), storm(evidence) or by_result)
    return found._replace(point=point_of(evidence), expected=expected)


def _nothing_to_judge(evidence: Evidence) -> Verdict | None:
    if errors := evidence.events("error"):
        return inconclusive(f"the server failed: {errors[0].fields['message']}", *errors)
    if gap := evidence.first("gap"):
        return inconclusive("the trace is incomplete", gap)
    if not evidence.has_terms or not evidence.faults:
        reason = f"the fault was never reached{_why_not_reached(evidence)}"
        return inconclusive(reason, evidence.first("deadline"), evidence.first("exit"))
    if evidence.terms.needs_list and not evidence.events("tools/list"):
        return inconclusive(
            "the fault was never reached: the client would have to list the tools",
            evidence.faults[0],
        )
    return None


def _why_not_reached(evidence: Evidence) -> str:
    if not evidence.has_terms:
        return ""
    terms, clients = evidence.terms, evidence.events("client")
    if clients and (revision := clients[-1].fields["revision"]) not in terms.revisions:
        return f": the client spoke {revision}, and the case is for {', '.join(terms.revisions)}"
    if evidence.transport and evidence.transport not in terms.transports:
        return f": the case is for {', '.join(terms.transports)}"
    return f": the client would have to {terms.needs}" if terms.needs else ""


def _by_output_and_exit(evidence: Evidence) -> Verdict:
    for token in evidence.terms.tokens.values():
        if (lines := evidence.misprinted(token)) and not evidence.with_token(token):
            reason = "printed the text, but not as a line of JSON in UTF-8"
            return inconclusive(reason, evidence.faults[-1], lines[0])
    if bad := bad_ending(evidence):
        return bad
    found = _BY_ITS_OUTPUT[evidence.terms.workload](evidence, evidence.of_kind("exit")[0])
    more = worst(*expectations.unmet(evidence), *_warnings_and_fallback(evidence), found)
    # A client that gave up is an outage to its users, whichever rule that broke.
    is_outage = found.outcome in ("gave up", "session lost") and more.grade != "inconclusive"
    return more._replace(outcome=found.outcome) if is_outage else more


def _by_the_wire(evidence: Evidence) -> Verdict:
    """For a client that `fuzz` did not start. It may still be running."""
    found = _BY_THE_WIRE[evidence.terms.workload](evidence)
    if evidence.reads(FINAL):
        found = worst(found, *expectations.unmet(evidence))
    if found.grade != "pass":
        return found
    return found._replace(reason=f"{found.reason}, as far as the wire shows")


def _warnings_and_fallback(evidence: Evidence) -> Iterator[Verdict]:
    """Getting to the end is no pass for a client that took legal traffic for an error."""
    terms, habits, fault = evidence.terms, evidence.habits, evidence.faults[0]
    if not terms.must_get_through:
        return
    # What a library reports as it closes has nothing to do with the fault.
    end = next(iter(evidence.shown("final")), evidence.records[-1])
    for warning in () if habits.warns else evidence.lines("warning"):
        if warning.n < end.n:
            reason = f"went on, but reported legal traffic as an error{quoted(warning)}"
            yield verdict("tolerated", "recovered", reason, fault, warning)
    clients = evidence.events("client")
    if habits.revision and BY_NAME[habits.revision].modern and clients:
        spoken = BY_NAME[clients[-1].fields["revision"]]
        if not spoken.modern and clients[-1].n > fault.n:
            reason = f"fell back to {spoken} after {point_of(evidence, fault)}, which was legal"
            yield verdict("tolerated", "recovered", reason, fault, clients[-1])
