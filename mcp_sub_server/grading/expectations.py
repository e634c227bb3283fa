"""Whether the client did what its case expects of it after the fault."""

from collections.abc import Iterator
from typing import Any

from mcp_sub_server.grading.evidence import Evidence, header
from mcp_sub_server.grading.terms import Expectation
from mcp_sub_server.grading.verdict import Outcome, Verdict, inconclusive, verdict
from mcp_sub_server.trace.records import Record


def unmet(evidence: Evidence) -> Iterator[Verdict]:
    for expected in evidence.terms.expects:
        start = _start(evidence, expected)
        if start is None:
            reason = f"was never sent a {expected.after_status}, so it had no cause to "
            yield inconclusive(reason + expected.action, evidence.faults[0])
            continue
        done = _done(evidence, expected, start)
        if bool(done) != expected.forbidden:
            continue
        reason = f"went on to {expected.action}" if done else f"did not {expected.action}"
        if expected.otherwise == "inconclusive":
            yield inconclusive(f"{reason}, so the case shows nothing", start, done)
        else:
            outcome: Outcome = "broke a rule" if expected.rule else "acted"
            reason += f" ({expected.rule})" if expected.rule else ""
            yield verdict(expected.otherwise, outcome, reason, start, done, rule=expected.rule)


def _start(evidence: Evidence, expected: Expectation) -> Record | None:
    """The record from which the client is bound."""
    fault = evidence.faults[0]
    if not expected.after_status:
        return fault
    status_line = b"HTTP/1.1 %d " % expected.after_status
    # A client that hung up may not have seen the status.
    unheard = {it.wire for it in evidence.of_kind("close") if it.fields["by"] == "client"}
    # The answer to a DELETE comes when the client has already left.
    unheard |= {it.wire for it in evidence.of_kind("request") if it.fields["verb"] == "DELETE"}
    heads = (it for it in evidence.of_kind("out") if it.n > fault.n and it.wire not in unheard)
    return next((it for it in heads if it.data.startswith(status_line)), None)


def _done(evidence: Evidence, expected: Expectation, start: Record) -> Record | None:
    if expected.prints:
        candidates = evidence.lines(expected.prints)
    elif expected.message is None:
        candidates = evidence.of_kind("request")
    else:
        candidates = [it.record for it in evidence.messages if _has(it.message, expected.message)]
    end = evidence.records[-1].n
    if expected.before_right_frame:
        frames = (it.n for it in evidence.sent_after(start) if it.fields["step"] == "frame")
        end = next(frames, end)
    found = (it for it in candidates if start.n < it.n <= end and _fits(it, expected))
    return next(found, None)


def _fits(request: Record, expected: Expectation) -> bool:
    path = request.to_json().get("target", "").partition("?")[0]
    name, start = expected.header or ("", "")
    return (
        expected.verb in ("", request.fields.get("verb"))
        and (header(request, name) or "").startswith(start)
        and path.endswith(expected.path_ending)
    )


def _has(value: Any, wanted: Any) -> bool:
    """Objects may have more members than are wanted. All else must be equal, in type too."""
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(
            name in value and _has(value[name], member) for name, member in wanted.items()
        )
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)
