"""What a client did wrong, however its run ended."""

from collections.abc import Iterator

from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.grading.verdict import Grade, Verdict, inconclusive, verdict
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.rules.findings import findings


def breaches(evidence: Evidence) -> Iterator[Verdict]:
    yield from _garbled(evidence)
    yield from _unanswered(evidence)
    yield from _broken_rules(evidence)
    yield from _forbidden_decoy(evidence)


def _garbled(evidence: Evidence) -> Iterator[Verdict]:
    terms = evidence.terms
    # A host or a program may put its own words around a text. Only damage to it can be told then.
    is_exact = terms.workload != "call" and evidence.habits.driver != "agent"
    for name in ("faulted", "final") if terms.intact else ("final",):
        lines = evidence.shown(name)
        if is_exact:
            garbled = [it for it in lines if it.fields.get("digest") != terms.digests[name]]
        else:
            garbled = [it for it in lines if it.fields.get("damaged")]
        if terms.workload == "call" and len(lines) == 1:  # the text may run over several lines
            garbled = [it for it in evidence.of_kind("output") if it.fields.get("damaged")]
        if garbled and len(garbled) >= len(lines):
            reason = "printed a text that differs from the one that was sent"
            yield verdict("fail", "garbled", reason, evidence.faults[0], garbled[0])


def _unanswered(evidence: Evidence) -> Iterator[Verdict]:
    """The requests that the case sent and waited for. An answer that came late still counts."""
    answered = {
        repr(it.message.get("id")) for it in evidence.messages if "method" not in it.message
    }
    for wait in evidence.events("fault/unanswered"):
        if repr(wait.fields["id"]) not in answered:
            method = wait.fields.get("method", "ping")
            rule = "c.ping" if method == "ping" else "rpc.reply"
            which = f"the {method} with id {show(wait.fields['id'])}"
            reason = f"did not answer {which} within {wait.fields['seconds']:g} s ({rule})"
            if method == "elicitation/create":
                yield inconclusive(f"did not answer {which}, but may be asking its user", wait)
            else:
                yield verdict("fail", "broke a rule", reason, evidence.faults[0], wait, rule=rule)


def _broken_rules(evidence: Evidence) -> Iterator[Verdict]:
    """The findings on the rules that the case is about."""
    terms, fault = evidence.terms, evidence.faults[0]
    demanded = {
        "c.retry": terms.demands.retry_ms,
        "c.cursor": terms.demands.cursors,
        "rpc.reply": terms.demands.no_reply,
        "c.ping": evidence.events("fault/ping"),
    }
    graded = {*terms.graded_rules, *(rule for rule, is_so in demanded.items() if is_so)}
    if evidence.habits.reopens:  # it may have reconnected before it heard of the wait
        graded.discard("c.retry")
    for finding in findings(evidence.records) if graded else ():
        later = [it for it in evidence.records if it.n in finding.records and it.n > fault.n]
        if finding.rule in graded and later:
            reason = f"broke {finding.rule}: {finding.detail}"
            grade: Grade = "fail" if finding.level == "MUST" else "tolerated"
            yield verdict(grade, "broke a rule", reason, fault, later[0], rule=finding.rule)


def _forbidden_decoy(evidence: Evidence) -> Iterator[Verdict]:
    terms = evidence.terms
    if evidence.decoy_taken and "acted" not in terms.accepts:
        rule = terms.forbidden_by or terms.rule
        reason = f"acted on what it must ignore ({rule})"
        yield verdict(
            "fail", "acted", reason, evidence.faults[0], evidence.decoy_taken[0], rule=rule
        )
