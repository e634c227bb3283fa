"""Grades each step of an audit from what was observed. Each function is one step."""

from dataclasses import dataclass
from typing import Literal

from mcp_sub_server.audit.observation import ContentRead, EraObservation, ObservedChange
from mcp_sub_server.protocol.violation import show

StepGrade = Literal["breaks-must", "misses-change", "warning", "not-tested", "pass"]
WORST_FIRST: tuple[StepGrade, ...] = (
    "breaks-must",
    "misses-change",
    "warning",
    "not-tested",
    "pass",
)
_UNSTEADY = "the content differs from read to read, so reads cannot be compared"


@dataclass(frozen=True, slots=True)
class StepOutcome:
    grade: StepGrade
    reason: str
    rule: str
    records: tuple[int, ...] = ()


def capability(seen: EraObservation, handshake_record: int) -> StepOutcome:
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


def subscribe(seen: EraObservation) -> StepOutcome:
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


def update(seen: EraObservation) -> StepOutcome:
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


def read(seen: EraObservation) -> StepOutcome:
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


def second_subscriber(seen: EraObservation) -> StepOutcome:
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
    update_failed = update(seen).grade == "misses-change" and not last.matching_updates
    if is_same_change and not seen.last_change.was_followed and not update_failed:
        return StepOutcome(
            "not-tested", "it needs a change that the first client could follow", rule
        )
    if last.read_on_update:
        return _too_early("a second client's last update", last, last.read_on_update)
    is_later = last is seen.second_later_change
    what = "a later change, after the first had left" if is_later else "the change"
    return _second_missed(what, last, seen.timeout)


def unsubscribe(seen: EraObservation) -> StepOutcome:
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
        grade: StepGrade = "breaks-must" if modern else "warning"
        return StepOutcome(grade, reason, rule, (record, change.matching_updates[0].record))
    if modern and seen.transport != "stdio":
        return StepOutcome("not-tested", "the stream is closed, so no update can arrive", rule)
    reads = (change.before.record, change.after.record)
    if not change.happened:
        return StepOutcome("not-tested", "the content did not change a second time", rule, reads)
    return StepOutcome("pass", "a later change brought no update", rule, (record, *reads))


def unasked(seen: EraObservation) -> StepOutcome:
    """Only the pass. What comes from outside a filter is found by the rules, in the trace."""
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
    # That is no excuse for a subscription that has never delivered an update.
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
