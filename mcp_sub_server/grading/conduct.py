"""What the client sent after the fault: storms, missing responses, broken rules, expectations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from mcp_sub_server.grading.case import Expectation
from mcp_sub_server.grading.evidence import Evidence, contains
from mcp_sub_server.grading.verdict import Grade, Outcome, Verdict, inconclusive, verdict
from mcp_sub_server.protocol.jsonrpc import members
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.trace.records import Record

# A storm is the same request, more often than this within so many seconds.
STORM_COUNT, STORM_SECONDS = 10, 1.0
# Repeats that a case provokes have a limit too: more than the 2,000 updates of a flood.
_MAX_PROVOKED = 2200


def storm(evidence: Evidence, asked_for: Mapping[str, int]) -> Verdict | None:
    """`asked_for` says how many repeats of a method the workload itself calls for."""
    for (method, _), records in _repeats(evidence).items():
        stormed = f"stormed: the same {show(method)[1:-1]} more than"
        if method in evidence.case.expected.repeats:
            if len(records) > _MAX_PROVOKED:
                reason = f"{stormed} {_MAX_PROVOKED:,} times"
                return verdict("fragile", "stormed", reason, records[0], records[-1])
            continue
        allowed = STORM_COUNT + asked_for.get(method, 0)
        for first, last in zip(records, records[allowed:], strict=False):
            if last.time - first.time <= STORM_SECONDS and not _was_stalled(evidence, first, last):
                reason = f"{stormed} {STORM_COUNT} times within a second"
                return verdict("fragile", "stormed", reason, first, last)
    return None


def _repeats(evidence: Evidence) -> dict[tuple[str, str], list[Record]]:
    """The client's requests, by their method and by what they ask for."""
    repeats: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for request in evidence.of_kind("request"):
        if request.fields["verb"] == "GET":
            repeats["GET", ""].append(request)
    for record, message in evidence.messages:
        if isinstance(method := message.get("method"), str):
            params = members(message, "params")
            named = [params.get(key) for key in ("uri", "cursor", "requestId", "requestState")]
            repeats[method, str(named)].append(record)
    return repeats


def _was_stalled(evidence: Evidence, first: Record, last: Record) -> bool:
    """What came while the server had no core is recorded all at once, however it was spaced."""
    spare = STORM_SECONDS - (last.time - first.time)
    return any(
        abs(stall.time - first.time) < stall.fields["seconds"] > spare
        for stall in evidence.events("trial/stalled")
    )


def unanswered(evidence: Evidence) -> Iterator[Verdict]:
    """The requests that the case sent and waited for. A response that came late still counts."""
    responses = (sent.message for sent in evidence.messages if "method" not in sent.message)
    answered = {repr(response.get("id")) for response in responses}
    for wait in evidence.events("fault/unanswered"):
        if repr(wait.fields["id"]) in answered:
            continue
        method = wait.fields.get("method", "ping")
        rule = "c.ping" if method == "ping" else "rpc.reply"
        which = f"the {method} with id {show(wait.fields['id'])}"
        if method == "elicitation/create":
            yield inconclusive(f"did not answer {which}, but may be asking its user", wait)
        else:
            reason = f"did not answer {which} within {wait.fields['seconds']:g} s ({rule})"
            yield verdict("fail", "broke a rule", reason, evidence.faults[0], wait, rule=rule)


def broken_rules(evidence: Evidence) -> Iterator[Verdict]:
    """The findings on the rules that the case is about."""
    fault, graded = evidence.faults[0], set(evidence.case.expected.rules)
    if evidence.events("fault/ping"):
        graded.add("c.ping")
    if evidence.habits.reopens:  # it may have reconnected before it heard of the wait
        graded.discard("c.retry")
    for finding in evidence.findings if graded else ():
        cited = (record for record in evidence.records if record.n in finding.records)
        later = [record for record in cited if record.n > fault.n]
        if finding.rule in graded and later:
            reason = f"broke {finding.rule}: {finding.detail}"
            grade: Grade = "fail" if finding.level == "MUST" else "tolerated"
            yield verdict(grade, "broke a rule", reason, fault, later[0], rule=finding.rule)


def broken_musts(evidence: Evidence) -> Iterator[Verdict]:
    """The MUSTs that the client broke here, and had kept in the control run.

    The rule engine leaves out what a fault itself caused.
    """
    reported = set(evidence.habits.broken_rules)
    # A case cannot pass a client that breaks the very rule for clients that it tests.
    if reported and evidence.case.rule.startswith("c."):
        reported.discard(evidence.case.rule)
    for finding in evidence.findings:
        if finding.level == "MUST" and finding.rule not in reported:
            reason = f"broke {finding.rule}: {finding.detail}"
            yield Verdict("fail", reason, finding.records, "broke a rule", rule=finding.rule)


def unmet_expectations(evidence: Evidence, may_yet_act: bool = False) -> Iterator[Verdict]:
    for expected in evidence.case.expected.actions:
        if may_yet_act and not expected.forbidden:
            continue
        start = _bound_from(evidence, expected)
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


def _bound_from(evidence: Evidence, expected: Expectation) -> Record | None:
    fault = evidence.faults[0]
    if not expected.after_status:
        return fault
    # A client that hung up may not have seen the status, and one that sent DELETE has left.
    unheard = {
        record.wire
        for record in evidence.records
        if (record.kind, record.fields.get("by")) == ("close", "client")
        or record.fields.get("verb") == "DELETE"
    }
    status_line = b"HTTP/1.1 %d " % expected.after_status
    heads = (out for out in evidence.of_kind("out") if out.data.startswith(status_line))
    return next((head for head in heads if head.n > fault.n and head.wire not in unheard), None)


def _done(evidence: Evidence, expected: Expectation, start: Record) -> Record | None:
    if expected.prints:
        candidates = evidence.lines(expected.prints)
    elif expected.message is None:
        candidates = evidence.of_kind("request")
    else:
        sent = evidence.messages
        candidates = [record for record, message in sent if contains(message, expected.message)]
    end = evidence.records[-1].n
    if expected.before_right_frame:
        frames = (out.n for out in evidence.sent_after(start) if out.fields["step"] == "frame")
        end = next(frames, end)
    in_time = (record for record in candidates if start.n < record.n <= end)
    return next((record for record in in_time if _head_fits(record, expected)), None)


def _head_fits(request: Record, expected: Expectation) -> bool:
    head = request.to_json()
    name, start = expected.header or ("", "")
    values = (value for key, value in head.get("headers", ()) if key.lower() == name.lower())
    return (
        expected.verb in ("", head.get("verb"))
        and next(values, "").startswith(start)
        and head.get("target", "").partition("?")[0].endswith(expected.path_ending)
    )
