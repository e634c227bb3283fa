"""The result of an audit: each era's steps, with the rules that its trace shows broken."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from mcp_sub_server.audit import steps
from mcp_sub_server.audit.observation import EraObservation
from mcp_sub_server.audit.steps import WORST_FIRST, StepGrade, StepOutcome
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.methods import ACKNOWLEDGED
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.rules.model import member
from mcp_sub_server.trace.records import Record

FAILING: tuple[StepGrade, ...] = ("breaks-must", "misses-change")
# Unless both of these were tested, the audit has not shown that a subscription works.
_ESSENTIAL_STEPS = ("update", "read")
_MAX_CITED_RECORDS = 5
INTERRUPTED = "the audit was interrupted"


@dataclass(frozen=True, slots=True)
class AuditStep:
    name: str
    # The worst is first.
    outcomes: list[StepOutcome]

    @property
    def grade(self) -> StepGrade:
        return self.outcomes[0].grade


@dataclass(frozen=True, slots=True)
class EraResult:
    revision: Revision
    transport: str | None
    # Empty if the era was skipped.
    steps: list[AuditStep] = field(default_factory=list)
    # Why: the server could not be reached in it, or offers no subscriptions in it.
    skipped: str = ""
    # The server stopped answering before the end, so the last step is needed too.
    server_failed: bool = False
    was_interrupted: bool = False

    @property
    def era(self) -> str:
        return "modern" if self.revision.modern else "legacy"

    @property
    def has_failed(self) -> bool:
        return any(step.grade in FAILING for step in self.steps)

    @property
    def untested(self) -> list[AuditStep]:
        """The steps that keep an era which has not failed from passing."""
        ended_early = self.server_failed or self.was_interrupted
        needed = (*_ESSENTIAL_STEPS, "unsubscribe") if ended_early else _ESSENTIAL_STEPS
        return [
            step
            for step in self.steps
            if step.name in needed and step.outcomes[-1].grade == "not-tested"
            if not self.has_failed
        ]


def exit_code(results: Sequence[EraResult]) -> int:
    if any(result.was_interrupted for result in results):
        return 130
    if any(result.has_failed for result in results):
        return 1
    tested = [result for result in results if not result.skipped]
    return 2 if not tested or any(result.untested for result in tested) else 0


def grade(eras: Sequence[tuple[EraObservation, list[Record]]]) -> list[EraResult]:
    results = [_grade_era(seen, records) for seen, records in eras]
    if any(result.steps for result in results):
        results = [
            _unknown_era(result) if seen.era_is_unknown and result.skipped else result
            for result, (seen, _) in zip(results, eras, strict=True)
        ]
    if not any(seen.subscribed and not seen.subscribed.refusal for seen, _ in eras):
        return results
    # Subscriptions are optional, so a server may have them in one era and say so in the other.
    return [
        replace(result, steps=[], skipped="the server neither declares nor accepts subscriptions")
        if _offers_none(seen) and all(step.grade != "breaks-must" for step in result.steps)
        else result
        for result, (seen, _) in zip(results, eras, strict=True)
    ]


def _unknown_era(skipped: EraResult) -> EraResult:
    """The server may speak this era and be broken in it, so the other era's pass is not enough."""
    reason = f"{skipped.skipped} (if the server lacks this era, name the other with --revision)"
    step = AuditStep("update", [StepOutcome("not-tested", reason, "res.notify")])
    return replace(skipped, steps=[step], skipped="")


def _offers_none(seen: EraObservation) -> bool:
    refused = seen.subscribed and seen.subscribed.refusal
    return bool(refused and not seen.declares_subscribe and seen.stopped != INTERRUPTED)


def _grade_era(seen: EraObservation, records: list[Record]) -> EraResult:
    checked = [each for each in check_trace(records) if each.message.sender == "server"]
    handshakes = (
        each for each in checked if member(each.message.value, "result", "capabilities") is not None
    )
    handshake = next(handshakes, None)
    interrupted = seen.stopped == INTERRUPTED
    if interrupted and seen.capabilities is None:
        # Not skipped, or the other era's pass would stand for the whole audit.
        untested = [AuditStep("update", [steps.update(seen)])]
        return EraResult(seen.revision, None, untested, was_interrupted=True)
    if handshake is None or (seen.capabilities is None and handshake.status != "invalid"):
        # What a server of the other era makes of our handshake is not held against it.
        return EraResult(seen.revision, None, skipped=f"the handshake failed: {seen.stopped}")
    own = {
        "capability": steps.capability(seen, handshake.message.record),
        "subscribe": steps.subscribe(seen),
        "update": steps.update(seen),
        "read": steps.read(seen),
        "second-subscriber": steps.second_subscriber(seen),
        "unsubscribe": steps.unsubscribe(seen),
        "filter": steps.unasked(seen),
        "frames": _frames(checked),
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
    graded = [_step(name, own[name], list(broken[name].values())) for name in own]
    return EraResult(
        seen.revision,
        seen.transport,
        graded,
        server_failed=seen.server_failed,
        was_interrupted=interrupted,
    )


def _rank(outcome: StepOutcome) -> int:
    return WORST_FIRST.index(outcome.grade)


def _step(name: str, own: StepOutcome, broken: list[StepOutcome]) -> AuditStep:
    kept = [] if broken and own.grade == "pass" else [own]
    return AuditStep(name, sorted([*broken, *kept], key=_rank))


def _frames(checked: list[CheckedMessage]) -> StepOutcome:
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
                continue  # we asked for it, and the step `capability` has the cause
            if problem.rule in ("listen.filter", "res.updated"):
                name = "filter"
            elif problem.rule == "listen.ack-first" or method == ACKNOWLEDGED:
                name = "subscribe"
            else:
                name = "update" if problem.rule == "listen.tag" else "frames"
            grade: StepGrade = "breaks-must" if each.level(problem) == "MUST" else "warning"
            reason = f"{each.method}: {problem.detail}" if each.method else problem.detail
            if each.message.not_json:
                reason += f", in {show(each.message.data[:100].decode(errors='replace'))}"
            yield name, StepOutcome(grade, reason, problem.rule, (each.message.record,))
