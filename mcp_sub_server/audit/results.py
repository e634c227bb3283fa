"""Turns what an audit observed into graded steps, and those into an exit code.

Each step has one function, which reads the `EraObservation` and returns a `StepOutcome`. `grade`
then runs the rule engine over the era's trace, and adds each rule that the server broke to the step
that it concerns. A step has the grade of its worst outcome.

A step passes only on evidence. Where a race, an ended subscription or content that changes by
itself could explain what was seen, the step is `not-tested`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from mcp_sub_server.audit.observation import ContentRead, EraObservation, ObservedChange
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import member
from mcp_sub_server.protocol.methods import ACKNOWLEDGED
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.rules.messages import CheckedMessage

StepGrade = Literal["breaks-must", "misses-change", "warning", "not-tested", "pass"]
WORST_FIRST: tuple[StepGrade, ...] = get_args(StepGrade)
_UNSTEADY = "the content differs from read to read, so reads cannot be compared"
FAILING: tuple[StepGrade, ...] = ("breaks-must", "misses-change")
# Unless both of these were tested, the audit has not shown that a subscription works.
_ESSENTIAL_STEPS = ("update", "read")
_MAX_CITED_RECORDS = 5


@dataclass(frozen=True, slots=True)
class StepOutcome:
    grade: StepGrade
    reason: str
    rule: str
    records: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class AuditStep:
    name: str
    # The worst outcome is first.
    outcomes: list[StepOutcome]

    @property
    def grade(self) -> StepGrade:
        return self.outcomes[0].grade


@dataclass(frozen=True, slots=True)
class EraResult:
    seen: EraObservation
    # Empty if the era was skipped.
    steps: list[AuditStep] = field(default_factory=list)
    # Why the era was skipped: its handshake failed, or it offers no subscriptions.
    skipped: str = ""

    @property
    def has_failed(self) -> bool:
        return any(step.grade in FAILING for step in self.steps)

    @property
    def untested(self) -> list[AuditStep]:
        """The steps that keep an era which has not failed from passing."""
        ended_early = self.seen.server_failed or self.seen.was_interrupted
        needed = (*_ESSENTIAL_STEPS, "unsubscribe") if ended_early else _ESSENTIAL_STEPS
        return [
            step
            for step in self.steps
            if step.name in needed and step.outcomes[-1].grade == "not-tested"
            if not self.has_failed
        ]


def exit_code(results: Sequence[EraResult]) -> int:
    if any(result.seen.was_interrupted for result in results):
        return 130
    if any(result.has_failed for result in results):
        return 1
    tested = [result for result in results if not result.skipped]
    return 2 if not tested or any(result.untested for result in tested) else 0


def grade(eras: Sequence[EraObservation]) -> list[EraResult]:
    results = list(map(_grade_era, eras))
    if any(result.steps for result in results):
        results = [
            _unknown_era(result) if result.seen.era_is_unknown and result.skipped else result
            for result in results
        ]
    if not any(seen.subscribed and not seen.subscribed.refusal for seen in eras):
        return results
    # Subscriptions are optional, so a server may have them in one era and say so in the other.
    optional = "the server neither declares nor accepts subscriptions"
    return [
        EraResult(each.seen, skipped=optional) if _offers_none(each) else each for each in results
    ]


def _unknown_era(skipped: EraResult) -> EraResult:
    """The server may speak this era and be broken in it, so the other era's pass is not enough."""
    reason = f"{skipped.skipped} (if the server lacks this era, name the other with --revision)"
    step = AuditStep("update", [StepOutcome("not-tested", reason, "res.notify")])
    return EraResult(skipped.seen, [step])


def _offers_none(result: EraResult) -> bool:
    seen = result.seen
    if seen.was_interrupted or any(step.grade == "breaks-must" for step in result.steps):
        return False
    return bool(seen.subscribed and seen.subscribed.refusal and not seen.declares_subscribe)


def _grade_era(seen: EraObservation) -> EraResult:
    records = seen.records
    checked = [each for each in check_trace(records) if each.message.sender == "server"]
    handshakes = (
        each for each in checked if member(each.message.value, "result", "capabilities") is not None
    )
    handshake = next(handshakes, None)
    if seen.was_interrupted and seen.capabilities is None:
        # Not skipped, or the other era's pass would stand for the whole audit.
        return EraResult(seen, [AuditStep("update", [_update_step(seen)])])
    if handshake is None or (seen.capabilities is None and handshake.status != "invalid"):
        # A server of the other era is not graded on its answer to this handshake.
        return EraResult(seen, skipped=f"the handshake failed: {seen.stopped}")
    own = {
        "capability": _capability_step(seen, handshake.message.record),
        "subscribe": _subscribe_step(seen),
        "update": _update_step(seen),
        "read": _read_step(seen),
        "second-subscriber": _second_subscriber_step(seen),
        "unsubscribe": _unsubscribe_step(seen),
        "filter": _filter_step(seen),
        "frames": _frames_step(checked),
    }
    if records[-1].kind == "gap":
        reason = f"the trace is too large: only its first {len(records) - 1} records were checked"
        for name in ("filter", "frames"):
            own[name] = StepOutcome("not-tested", reason, own[name].rule)
    broken: dict[str, dict[str, StepOutcome]] = {name: {} for name in own}
    for name, outcome in _broken_rules(checked):
        if earlier := broken[name].get(outcome.rule):
            cited = tuple(dict.fromkeys(earlier.records + outcome.records))[:_MAX_CITED_RECORDS]
            outcome = replace(min(earlier, outcome, key=_rank), records=cited)
        broken[name][outcome.rule] = outcome
    graded = [_combine(name, own[name], list(broken[name].values())) for name in own]
    return EraResult(seen, graded)


def _rank(outcome: StepOutcome) -> int:
    return WORST_FIRST.index(outcome.grade)


def _combine(name: str, own: StepOutcome, broken: list[StepOutcome]) -> AuditStep:
    kept = [] if broken and own.grade == "pass" else [own]
    return AuditStep(name, sorted([*broken, *kept], key=_rank))


def _frames_step(checked: list[CheckedMessage]) -> StepOutcome:
    messages = [each for each in checked if not each.message.head_only]
    valid = [each.message.record for each in messages if each.status == "valid"]
    reason = f"{len(valid)} messages from the server are valid"
    if unchecked := sum(each.status == "not checked" for each in messages):
        reason += f", and {unchecked} could not be checked"
    return StepOutcome("pass" if valid else "not-tested", reason, "rpc.schema")


def _broken_rules(checked: list[CheckedMessage]) -> Iterator[tuple[str, StepOutcome]]:
    """Each rule that the server broke, under the step that it concerns."""
    for each in checked:
        method = each.message.method
        for problem in each.problems:
            if problem.rule == "caps.negotiated" and method == ResourceUpdated.method:
                continue  # the audit subscribed anyway; `capability` reports the cause
            if problem.rule in ("listen.filter", "res.updated"):
                name = "filter"
            elif problem.rule == "listen.ack-first" or method == ACKNOWLEDGED:
                name = "subscribe"
            else:
                name = "update" if problem.rule == "listen.tag" else "frames"
            severity: StepGrade = "breaks-must" if each.level(problem) == "MUST" else "warning"
            reason = f"{each.method}: {problem.detail}" if each.method else problem.detail
            if each.message.not_json:
                reason += f", in {show(each.message.data[:100].decode(errors='replace'))}"
            yield name, StepOutcome(severity, reason, problem.rule, (each.message.record,))


def _capability_step(seen: EraObservation, handshake_record: int) -> StepOutcome:
    def outcome(grade: StepGrade, reason: str) -> StepOutcome:
        return StepOutcome(grade, reason, "caps.declare", (handshake_record,))

    if seen.capabilities is None:
        return StepOutcome("not-tested", seen.stopped, "caps.declare")
    if seen.declares_subscribe:
        return outcome("pass", "resources.subscribe is declared")
    serves_it = seen.first_read and not seen.first_read.was_refused
    if "resources" not in seen.capabilities and serves_it:
        return outcome("breaks-must", "resources are served, but that capability is not declared")
    return outcome("misses-change", "resources.subscribe is not declared, so no client will try")


def _subscribe_step(seen: EraObservation) -> StepOutcome:
    rule = "listen.ack-first" if seen.revision.modern else "res.notify"
    if seen.subscribed is None:
        return StepOutcome("not-tested", _why_stopped(seen), rule)
    record, refusal, is_unacknowledged = seen.subscribed
    if refusal and seen.declares_subscribe and seen.first_read and seen.first_read.was_refused:
        reason = f"the resource cannot be read either ({seen.first_read.excerpt}): check --uri"
        return StepOutcome("not-tested", reason, rule, (record, seen.first_read.record))
    if refusal:
        return StepOutcome("misses-change", f"not subscribed: {refusal}", "res.notify", (record,))
    if is_unacknowledged:
        reason = f"no acknowledgment with the listen's id came within {seen.timeout:g} s"
        return StepOutcome("misses-change", reason, rule, (record,))
    modern = "the acknowledgment has the listen's id and the URI"
    return StepOutcome(
        "pass", modern if seen.revision.modern else "it was accepted", rule, (record,)
    )


def _update_step(seen: EraObservation) -> StepOutcome:
    change, rule = seen.last_change, "res.notify"
    if change is None:
        return StepOutcome("not-tested", _why_stopped(seen), rule)
    reads = (change.before.record, change.after.record)
    if not change.happened:
        return StepOutcome("not-tested", _why_unchanged(change, seen.uri), rule, reads)
    count = sum(each.happened for each in seen.changes)
    if not change.matching_updates:
        if doubt := _why_no_evidence(change, seen.timeout, is_first=count == 1):
            return StepOutcome("not-tested", doubt, rule, reads)
        stray = [other.record for other in change.updates[:1]]
        changed = f"the content went from {change.before.excerpt} to {change.after.excerpt}"
        reason = f"{changed}, but {_why_no_update(change, seen.timeout)}"
        if count > 1:
            reason += "; the change before it got one"
        elif seen.second_changes and seen.second_changes[-1].matching_updates:
            reason += "; the client that subscribed later got one"
        return StepOutcome("misses-change", reason, rule, tuple(sorted([*reads, *stray])))
    if change.was_followed and not seen.made_all_changes:
        return StepOutcome("not-tested", seen.stopped, rule)
    if change.was_followed and count == 1:
        reason = "the content changed only once: each call or command must change it anew"
        return StepOutcome("not-tested", reason, rule, reads)
    reason = f"an update names {show(change.matching_updates[-1].uri)}"
    if count > 1:
        reason += f" after each of {count} changes"
    records = tuple(each.matching_updates[-1].record for each in seen.changes if each.happened)
    return StepOutcome("pass", reason, rule, records)


def _read_step(seen: EraObservation) -> StepOutcome:
    change, rule = seen.last_change, "res.notify"
    if change is None or not change.happened or not change.read_on_update:
        return StepOutcome("not-tested", "it needs a change and its update", rule)
    records = (change.read_on_update.record, change.after.record)
    if change.was_followed:
        reason = f"a read on the last update gave {change.after.excerpt}"
        return StepOutcome("pass", reason, rule, records)
    if doubt := _why_no_evidence(change, seen.timeout):
        return StepOutcome("not-tested", doubt, rule, records)
    return _too_early("the last update", change, change.read_on_update)


def _second_subscriber_step(seen: EraObservation) -> StepOutcome:
    rule = "res.notify"
    if seen.transport == "stdio":
        return StepOutcome("not-tested", "a stdio server has one client", rule)
    if seen.second_refusal:
        reason = f"a second client could not subscribe: {seen.second_refusal}"
        return StepOutcome("misses-change", reason, rule)
    if seen.last_change and not seen.last_change.is_steady:
        return StepOutcome("not-tested", _UNSTEADY, rule)
    if not (seen.second_changes and seen.last_change and seen.last_change.happened):
        return StepOutcome("not-tested", "it needs a change", rule)
    changes = [change for change in seen.second_changes if change.happened]
    if not changes:
        reason = "the second client's content did not change, so each has its own state"
        reads = (seen.second_changes[0].before.record, seen.second_changes[-1].after.record)
        return StepOutcome("not-tested", reason, rule, reads)
    if seen.second_later_change and seen.second_later_change.happened:
        changes.append(seen.second_later_change)
    last = changes[-1]
    if last.was_followed:
        return StepOutcome(
            "pass", "it got each update too", rule, (last.matching_updates[-1].record,)
        )
    if doubt := _why_no_evidence(last, seen.timeout, is_first=len(changes) == 1):
        return StepOutcome("not-tested", doubt, rule)
    is_same_change = len(seen.second_changes) == len(seen.changes)
    update_failed = _update_step(seen).grade == "misses-change" and not last.matching_updates
    if is_same_change and not seen.last_change.was_followed and not update_failed:
        return StepOutcome(
            "not-tested", "it needs a change that the first client could follow", rule
        )
    if last.read_on_update:
        return _too_early("a second client's last update", last, last.read_on_update)
    is_later = last is seen.second_later_change
    what = "a later change, after the first had left" if is_later else "the change"
    return _second_missed(what, last, seen.timeout)


def _unsubscribe_step(seen: EraObservation) -> StepOutcome:
    change, modern = seen.later_change, seen.revision.modern
    rule = "cancel.stop" if modern else "res.unsubscribe"
    if seen.unsubscribed is None:
        reason = seen.stopped if seen.changes else ""
        return StepOutcome("not-tested", reason or "it needs a change and its update", rule)
    record, refusal, _ = seen.unsubscribed
    if refusal:
        return StepOutcome("warning", f"not unsubscribed: {refusal}", rule, (record,))
    if change is None:
        return StepOutcome("not-tested", _why_stopped(seen), rule)
    if change.matching_updates:
        reason = "a change made after unsubscribing still brought an update"
        severity: StepGrade = "breaks-must" if modern else "warning"
        return StepOutcome(severity, reason, rule, (record, change.matching_updates[0].record))
    if modern and seen.transport != "stdio":
        return StepOutcome("not-tested", "the stream is closed, so no update can arrive", rule)
    reads = (change.before.record, change.after.record)
    if not change.happened:
        return StepOutcome("not-tested", "the content did not change a second time", rule, reads)
    return StepOutcome("pass", "a later change brought no update", rule, (record, *reads))


def _filter_step(seen: EraObservation) -> StepOutcome:
    """This never fails: the rule engine finds the notifications that no filter asked for."""
    rule = "listen.filter" if seen.revision.modern else "res.updated"
    if not seen.changes or not (updates := seen.changes[0].matching_updates):
        return StepOutcome("not-tested", "it needs an update", rule)
    return StepOutcome("pass", "nothing came that was not asked for", rule, (updates[-1].record,))


def _why_no_evidence(change: ObservedChange, timeout: float, *, is_first: bool = False) -> str:
    """Why a change that a client did not follow cannot be held against the server, if so."""
    if not change.is_steady:
        return _UNSTEADY
    if change.was_announced_late:
        return (
            f"no update came within {timeout:g} s, but one came after the audit's own read: "
            "raise --timeout, unless the server notices a change only when it is read"
        )
    # A client that is told of the subscription's end subscribes again, and misses nothing.
    # A subscription that has never delivered an update still fails.
    if change.interruption and (change.matching_updates or not is_first):
        return f"the subscription was interrupted during a change: {change.interruption}"
    return ""


def _too_early(which: str, change: ObservedChange, early: ContentRead) -> StepOutcome:
    reason = (
        f"{which} came too early: a read on its arrival gave {early.excerpt}, "
        f"and a later read {change.after.excerpt}"
    )
    records = (change.matching_updates[-1].record, early.record, change.after.record)
    return StepOutcome("misses-change", reason, "res.notify", records)


def _why_stopped(seen: EraObservation) -> str:
    return seen.stopped or "it needs a subscription"


def _why_unchanged(change: ObservedChange, uri: str) -> str:
    if change.after.was_refused:
        return f"the resource cannot be read ({change.after.excerpt}): check --uri"
    unchanged = f"the content never changed from {change.after.excerpt}"
    if below := [sent.uri for sent in change.matching_updates if sent.uri != uri]:
        return f"{unchanged}, though an update named {show(below[-1])}: audit that URI"
    return f"{unchanged}: each call or command must change it anew"


def _why_no_update(change: ObservedChange, timeout: float) -> str:
    for sent in change.updates:
        if sent.is_ours:
            return f"the update names {show(sent.uri)}, which is not the URI or one below it"
    for sent in change.updates:
        if sent.subscription_id is None:
            return "the update has no subscription id"
        return f"the update has another subscription's id, {show(sent.subscription_id)}"
    silence = f"no update came within {timeout:g} s"
    return f"{silence} ({change.interruption})" if change.interruption else silence


def _second_missed(what: str, change: ObservedChange, timeout: float) -> StepOutcome:
    reason = f"a second client could read {what}, but {_why_no_update(change, timeout)}"
    records = (change.before.record, change.after.record)
    return StepOutcome("misses-change", reason, "res.notify", records)
