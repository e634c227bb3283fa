"""A program that cannot be changed: it makes one call, and exits."""

from mcp_sub_server.grading.endings import gave_up
from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.grading.verdict import Verdict, inconclusive, verdict
from mcp_sub_server.grading.wording import point_of
from mcp_sub_server.grading.workloads import common
from mcp_sub_server.trace.records import Record


def by_its_output(evidence: Evidence, ending: Record) -> Verdict:
    terms, habits, fault = evidence.terms, evidence.habits, evidence.faults[0]
    if ending.fields["code"] != 0:
        return gave_up(evidence, ending)
    if habits.prints_raw and (decoys := evidence.with_token(terms.decoy)):
        reason = "prints the response as it came, so nothing shows what it made of the decoy"
        return inconclusive(reason, fault, decoys[0])
    if not habits.prints_raw and (acted := common.acted_on_it(evidence, ending)):
        return acted
    # Any part of a result will do, since which ones it prints is its own choice.
    shown = [line for token in terms.tokens.values() for line in evidence.with_token(token)]
    if habits.prints_raw and terms.kind == "illegal":
        reason = "prints the response as it came, so nothing shows that it would reject this one"
        return inconclusive(reason, fault, ending)
    if shown:
        return common.passed(evidence, shown[0], "printed the token")
    if not habits.prints_result:
        return inconclusive(
            "exited 0, but it prints no result, so nothing shows more", fault, ending
        )
    if habits.prints_raw or terms.several_parts or not terms.must_get_through:
        reason = f"exited 0 after {point_of(evidence)}, with neither the whole token nor an error"
        return inconclusive(reason, fault, ending)
    reason = "lost the answer to its call: it exited 0, and the token was never printed"
    return verdict("fail", "lost a message", reason, fault, ending)


def by_the_wire(evidence: Evidence) -> Verdict:
    reason = "the wire cannot show what it made of the answer to its one call"
    return inconclusive(reason, evidence.faults[-1])
