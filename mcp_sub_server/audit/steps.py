"""Grades each step of an audit from what was observed. Each function is one step."""

from dataclasses import dataclass
from typing import Literal

from mcp_sub_server.audit.observation import Change, Observation
from mcp_sub_server.protocol.violation import show

Grade = Literal["breaks-must", "misses-change", "warning", "not-tested", "pass"]
WORST_FIRST: tuple[Grade, ...] = ("breaks-must", "misses-change", "warning", "not-tested", "pass")
_UNSTEADY = "the content differs from read to read, so reads cannot be compared"


@dataclass(frozen=True, slots=True)
class Outcome:
    grade: Grade
    reason: str
    rule: str
    records: tuple[int, ...] = ()


def capability(seen: Observation, handshake_record: int) -> Outcome:
    def outcome(grade: Grade, reason: str) -> Outcome:
        return Outcome(grade, reason, "caps.declare", (handshake_record,))

    if seen.capabilities is None:
        return Outcome("not-tested", seen.stopped, "caps.declare")
    if seen.declares_subscribe:
        return outcome("pass", "resources.subscribe is declared")
    serves_it = seen.first_read and not seen.first_read.was_refused
    if "resources" not in seen.capabilities and serves_it:
        return outcome("breaks-must", "resources are served, but that capability is not declared")
    return outcome("misses-change", "resources.subscribe is not declared, so no client will try")


def subscribe(seen: Observation) -> Outcome:
    rule = "listen.ack-first" if seen.revision.modern else "res.notify"
    if seen.subscribed is None:
        return Outcome("not-tested", _why_stopped(seen), rule)
    record, refusal, is_unacknowledged = seen.subscribed
    if refusal and seen.declares_subscribe and seen.first_read and seen.first_read.was_refused:
        reason = f"the resource cannot be read either ({seen.first_read.excerpt}): check --uri"
        return Outcome("not-tested", reason, rule, (record, seen.first_read.record))
    if refusal:
        return Outcome("misses-change", f"not subscribed: {refusal}", "res.notify", (record,))
    if is_unacknowledged:
        reason = f"no acknowledgment with the listen's id came within {seen.timeout:g} s"
        return Outcome("misses-change", reason, rule, (record,))
    modern = "the acknowledgment has the listen's id and the URI"
    return Outcome("pass", modern if seen.revision.modern else "it was accepted", rule, (record,))


def update(seen: Observation) -> Outcome:
    change, rule = seen.change, "res.notify"
    if change is None:
        return Outcome("not-tested", _why_stopped(seen), rule)
    reads = (change.before.record, change.after.record)
    if not change.happened:
        return Outcome("not-tested", _why_unchanged(change, seen.uri), rule, reads)
    if heard := change.heard:
        return Outcome("pass", f"an update names {show(heard[-1].uri)}", rule, (heard[-1].record,))
    if not change.is_steady:
        return Outcome("not-tested", _UNSTEADY, rule, reads)
    stray = [it.record for it in change.updates[:1]]
    changed = f"the content went from {change.before.excerpt} to {change.after.excerpt}"
    reason = f"{changed}, but {_why_unheard(change, seen.timeout)}"
    if seen.second_change and seen.second_change.heard:
        reason += "; the client that subscribed later got one"
    return Outcome("misses-change", reason, rule, tuple(sorted([*reads, *stray])))


def read(seen: Observation) -> Outcome:
    change, rule = seen.change, "res.notify"
    if change is None or not change.happened or not change.read_on_update:
        return Outcome("not-tested", "it needs a change and its update", rule)
    early, late = change.read_on_update, change.after
    records = (early.record, late.record)
    if not change.is_steady:
        return Outcome("not-tested", _UNSTEADY, rule, records)
    if early == late:
        return Outcome("pass", f"a read on the last update gave {late.excerpt}", rule, records)
    reason = (
        f"the last update came too early: a read on its arrival gave {early.excerpt}, "
        f"and a later read {late.excerpt}"
    )
    return Outcome("misses-change", reason, rule, (change.heard[-1].record, *records))


def second_subscriber(seen: Observation) -> Outcome:
    change, later, rule = seen.second_change, seen.second_later_change, "res.notify"
    if seen.transport == "stdio":
        return Outcome("not-tested", "a stdio server has one client", rule)
    if seen.second_refusal:
        reason = f"a second client could not subscribe: {seen.second_refusal}"
        return Outcome("misses-change", reason, rule)
    if change is None or seen.change is None or not seen.change.happened:
        return Outcome("not-tested", "it needs a change", rule)
    if not change.happened:
        reason = "the second client's content did not change, so each has its own state"
        return Outcome("not-tested", reason, rule, (change.before.record, change.after.record))
    if not change.heard and not seen.change.is_steady:
        return Outcome("not-tested", _UNSTEADY, rule)
    if not change.heard:
        return _second_missed("the change", change, seen.timeout)
    # A client that is told of the subscription's end subscribes again, and misses nothing.
    is_comparable = later and seen.change.is_steady and not later.interruption
    if later and is_comparable and later.happened and not later.heard:
        return _second_missed("a later change, after the first had left", later, seen.timeout)
    return Outcome("pass", "it got an update too", rule, (change.heard[-1].record,))


def unsubscribe(seen: Observation) -> Outcome:
    change, modern = seen.later_change, seen.revision.modern
    rule = "cancel.stop" if modern else "res.unsubscribe"
    if seen.unsubscribed is None:
        reason = seen.stopped if seen.change else ""
        return Outcome("not-tested", reason or "it needs a change and its update", rule)
    record, refusal, _ = seen.unsubscribed
    if refusal:
        return Outcome("warning", f"not unsubscribed: {refusal}", rule, (record,))
    if change is None:
        return Outcome("not-tested", _why_stopped(seen), rule)
    if change.heard:
        reason = "a change made after unsubscribing still brought an update"
        grade: Grade = "breaks-must" if modern else "warning"
        return Outcome(grade, reason, rule, (record, change.heard[0].record))
    if modern and seen.transport != "stdio":
        return Outcome("not-tested", "the stream is closed, so no update can arrive", rule)
    reads = (change.before.record, change.after.record)
    if not change.happened:
        return Outcome("not-tested", "the content did not change a second time", rule, reads)
    return Outcome("pass", "a later change brought no update", rule, (record, *reads))


def unasked(seen: Observation) -> Outcome:
    """Only the pass. What comes from outside a filter is found by the rules, in the trace."""
    rule = "listen.filter" if seen.revision.modern else "res.updated"
    if seen.change is None or not (heard := seen.change.heard):
        return Outcome("not-tested", "it needs an update", rule)
    return Outcome("pass", "nothing came that was not asked for", rule, (heard[-1].record,))


def _why_stopped(seen: Observation) -> str:
    return seen.stopped or "it needs a subscription"


def _why_unchanged(change: Change, uri: str) -> str:
    if change.after.was_refused:
        return f"the resource cannot be read ({change.after.excerpt}): check --uri"
    unchanged = f"the content never changed from {change.after.excerpt}"
    if below := [it.uri for it in change.heard if it.uri != uri]:
        return f"{unchanged}, though an update named {show(below[-1])}: audit that URI"
    return f"{unchanged}: each call or command must change it anew"


def _why_unheard(change: Change, timeout: float) -> str:
    for it in change.updates:
        if it.is_ours:
            return f"the update names {show(it.uri)}, which is not the URI or one below it"
    for it in change.updates:
        if it.subscription_id is None:
            return "the update has no subscription id"
        return f"the update has another subscription's id, {show(it.subscription_id)}"
    silence = f"no update came within {timeout:g} s"
    return f"{silence} ({change.interruption})" if change.interruption else silence


def _second_missed(what: str, change: Change, timeout: float) -> Outcome:
    reason = f"a second client could read {what}, but {_why_unheard(change, timeout)}"
    records = (change.before.record, change.after.record)
    return Outcome("misses-change", reason, "res.notify", records)
