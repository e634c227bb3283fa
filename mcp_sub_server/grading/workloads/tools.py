"""A caller: it lists the tools, and calls one until that gives the final text."""

from mcp_sub_server.grading.endings import gave_up, missed
from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.grading.terms import FINAL, FIRST
from mcp_sub_server.grading.verdict import Verdict, inconclusive, verdict
from mcp_sub_server.grading.wording import point_of, quoted, quoted_error
from mcp_sub_server.grading.workloads import common
from mcp_sub_server.trace.records import Record


def by_its_output(evidence: Evidence, ending: Record) -> Verdict:
    # An error as it closes counts only if that is where the fault was.
    fails_to_close = ending.fields["code"] != 0 and evidence.faults_at("delete")
    if (final := evidence.shown("final")) and not fails_to_close:
        return _finished(evidence, final[0])
    fault, errors = evidence.faults[-1], evidence.lines("error")
    if ending.fields["code"] == 0 and (calls := evidence.reads(FINAL)):
        return inconclusive("got the final text and exited, but did not print it", calls[0], ending)
    if _is_agent_that_never_pages(evidence):
        reason = "did not ask for the second page, so its model never saw the tool (c.pages)"
        return verdict("tolerated", "gave up", reason, fault, ending, rule="c.pages")
    # It went on calling, but no call reached the tool any more.
    is_cut_off = len(errors) > len(evidence.faults) and not evidence.reads(FINAL)
    if evidence.terms.kind == "legal" and len(evidence.lines("text")) > FINAL and not errors:
        reason = f"printed the same result again and again after {point_of(evidence)}"
        return verdict("fail", "lost a message", reason, fault, ending)
    return gave_up(evidence, ending, "session lost" if is_cut_off else "gave up")


def by_the_wire(evidence: Evidence) -> Verdict:
    fault = evidence.faults[-1]
    if not any(it.n > evidence.faults[0].n for it in evidence.reads(FINAL)):
        return inconclusive(f"has not called for the final text since {point_of(evidence)}", fault)
    reason = "went on calling, but the wire cannot show what it made of the answers"
    return inconclusive(reason, fault, evidence.reads(FINAL)[-1])


def _is_agent_that_never_pages(evidence: Evidence) -> bool:
    """Paging is a SHOULD. A caller's contract demands it, but an agent has no such contract."""
    lists = (it.message.get("params") for it in evidence.requests("tools/list"))
    has_paged = any(isinstance(params, dict) and "cursor" in params for params in lists)
    is_paged = bool(evidence.terms.demands.cursors)
    return evidence.habits.driver == "agent" and is_paged and not has_paged


def _finished(evidence: Evidence, final: Record) -> Verdict:
    terms, fault = evidence.terms, evidence.faults[0]
    if acted := common.acted_on_it(evidence, final):
        return acted
    errors, others = _errors(evidence), _other_texts(evidence)
    if errors:
        is_that_call = fault.fields["moment"] in ("first_read", "read", "final_read")
        which = (
            "the call with the fault"
            if is_that_call
            else f"a call after {point_of(evidence, fault)}"
        )
        failed = f"{which} failed{quoted(errors[0])}"
        if (grade := terms.accepts.get("gave up")) is None:
            reason = f"lost a legal answer: {failed}"
            return verdict("fail", "lost a message", reason, fault, errors[0], final)
        reason = f"{failed}, and a later one worked{missed(terms)}"
        return verdict(grade, "recovered", reason, fault, errors[0])
    if evidence.habits.driver == "agent" and terms.several_parts:
        return _what_the_host_showed(evidence, final)
    if evidence.shown("faulted") or (not terms.intact and terms.kind != "illegal"):
        return common.passed(evidence, final)
    if terms.must_get_through:
        reason = f"lost the answer to its call: the text was never shown{quoted_error(evidence)}"
        return verdict("fail", "lost a message", reason, fault, *others[:1], final)
    if others:
        reason = f"gave a result for the {terms.kind} frame{quoted(others[0])}, and went on"
        return verdict(terms.accepts.get("acted", "fail"), "acted", reason, fault, others[0], final)
    return verdict(
        "pass", "recovered", "called again by itself, and got the final text", fault, final
    )


def _errors(evidence: Evidence) -> list[Record]:
    """Not every model API marks an error, so a host's words in place of a result are one too."""
    # An `isError` result may be marked as an error, but it has the token.
    errors = [it for it in evidence.lines("error") if it not in evidence.shown("faulted")]
    is_unmarked = evidence.habits.driver == "agent" and not evidence.terms.several_parts
    words = [it for it in _other_texts(evidence) if it.fields["start"]]
    return errors or (words if is_unmarked and evidence.terms.intact else [])


def _other_texts(evidence: Evidence) -> list[Record]:
    """The results that it showed which are none of the three versions."""
    known = {it.n for name in ("faulted", "final") for it in evidence.shown(name)}
    texts = [it for it in evidence.lines("text") if it.n not in known]
    return [it for it in texts if it.fields.get("version") != FIRST]


def _what_the_host_showed(evidence: Evidence, final: Record) -> Verdict:
    """Which parts of a result reach the model is the host's choice, and never a fail."""
    fault, terms = evidence.faults[0], evidence.terms
    missing = [name for name in terms.tokens if not evidence.with_token(terms.tokens[name])]
    if not missing:  # which holds too if the result had no text in it
        return common.passed(evidence, final)
    if len(missing) < len(terms.tokens) - 1:
        reason = f"showed its model a part of the result, without {_listed(missing)}"
        return verdict("pass", "showed part", reason, fault, final)
    others = _other_texts(evidence)
    reason = f"showed its model nothing of the result{quoted(others[0]) if others else ''}"
    return verdict("tolerated", "showed part", reason, fault, *others[:1], final)


def _listed(parts: list[str]) -> str:
    return " or ".join("the text" if name == "faulted" else f"the {name}" for name in parts)
