"""From the trace of one case to its verdict.

`Judge.verdict` asks, in this order:

1. Is there anything to judge? Not if the fault was never reached, or the trace has a gap.
2. How did the run end? A hang, a crash and a storm mean the same in every workload.
3. Did the client do its job? Only the workload knows, so its subclass answers.
4. Did the client break a rule on the way, even one that the case is not about?

The worst grade that was found stands.

`Judge.control` reads the control run instead, which has no fault.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import ClassVar

from mcp_sub_server.faults import points
from mcp_sub_server.grading import conduct
from mcp_sub_server.grading.case import ILLEGAL, LEGAL, Case
from mcp_sub_server.grading.conduct import STORM_COUNT, STORM_SECONDS
from mcp_sub_server.grading.evidence import Evidence, Habits, has_long_stall, quoted
from mcp_sub_server.grading.verdict import (
    GAVE_UP,
    REAL_SERVERS,
    Grade,
    Outcome,
    Verdict,
    inconclusive,
    verdict,
    worst,
)
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.trace.records import Record

# In seconds. No text says how long a request may take, and SDKs commonly allow 60.
BEYOND_ANY_TIMEOUT = 90

# What a client's own timeout can lead to.
_AFTER_A_TIMEOUT = ("lost a message", "session lost", "gave up", "recovered")

# What shows that the client took a step of its contract, and what to say if it did not.
ContractSteps = Sequence[tuple[object, str]]


class Judge(Evidence):
    # The workload's points, each with words for it.
    points: ClassVar[Mapping[str, str]] = {
        points.PROBE: "the response to its server/discover probe",
        points.HELLO: "the initialize result",
        points.INITIALIZED: "the response to notifications/initialized",
        points.ACCEPTED: "the response to its POST",
        points.OPEN: "the opening of the stream",
        points.FIRST_BYTES: "the first bytes of the stream",
        points.PONG: "the response to its ping",
        points.LIST: "the list",
        points.NO_SESSION: "the refusal of its session",
        points.STREAM_URL: "the refusal of its POST to an HTTP+SSE server's URL",
        points.DELETE: "the response to its DELETE",
    }

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Judge":
        return cls(records)

    # What a workload's subclass supplies

    @classmethod
    def goal(cls, case: Case) -> str:
        """What a client that passes does, as a sentence with no full stop."""
        raise NotImplementedError

    def by_output(self, ending: Record) -> Verdict:
        """The verdict on a client that exited by itself and did not crash, or that has given up."""
        raise NotImplementedError

    def by_wire(self) -> Verdict:
        """The verdict on a client that we did not start. It may still be running."""
        raise NotImplementedError

    def contract_steps(self) -> ContractSteps:
        raise NotImplementedError

    def finished(self) -> list[Record]:
        """The lines by which the client showed that its job was done."""
        return []

    def decoy_taken(self) -> list[Record]:
        """The records that show the client acting on a decoy."""
        return []

    def garbled(self) -> Iterator[Verdict]:
        return iter(())

    def use_of_decoy(self, taken: Record) -> str:
        """What a record of `decoy_taken` shows, in words."""
        used = (
            "passed on the text of" if taken.kind == "output" else "read the URI that is named in"
        )
        return f"{used} the message under test"

    def has_lost_message(self, by: Record) -> bool:
        return not any(line.n < by.n for line in self.finished())

    def has_given_up(self, by: Record) -> bool:
        """Whether a client that is still running has said that it cannot go on."""
        return False

    def is_crash(self, exit_code: int) -> bool:
        return exit_code not in (0, GAVE_UP)

    def repeats_asked_for(self) -> Mapping[str, int]:
        """How many more requests of a method than usual are no storm."""
        return {}

    def missing_setup(self) -> str:
        """What the client would have to do for a fault that fired to mean anything."""
        return ""

    def advice(self) -> str:
        """For a client that missed a step in the control run: which option would suit it."""
        return ""

    @classmethod
    def may_stop(cls, case: Case) -> bool:
        """Whether the fault leaves a client of this workload with nothing to go on with."""
        return case.expected.fails == "for good"

    # The verdict

    @classmethod
    def grade_if_gave_up(cls, case: Case) -> Grade:
        """A pass means that the job was done, or that stopping was right."""
        by_default: Grade = "fail" if case.must_get_through else "tolerated"
        if case.servers and not case.must_get_through:
            by_default = "fragile"
        return case.expected.gave_up or ("pass" if cls.may_stop(case) else by_default)

    @classmethod
    def accepts(cls, case: Case) -> dict[str, Grade]:
        """What a client may do -> its grade. Anything that is not listed is a fail."""
        grades: dict[str, Grade | None] = {
            "followed": "pass",
            "gave up": cls.grade_if_gave_up(case),
            "acted": case.grade_if_acted,
            "waited": case.expected.waited,
        }
        return {action: grade for action, grade in grades.items() if grade and grade != "fail"}

    @classmethod
    def expected(cls, case: Case) -> str:
        """What a pass takes, in words."""
        may_stop = ", or promptly reports an error" if cls.grade_if_gave_up(case) == "pass" else ""
        sentences = [cls.goal(case) + may_stop]
        if case.kind != LEGAL and case.grade_if_acted != "pass":
            sentences.append("It does not act on the faulty message")
        for action in case.expected.actions:
            sentences.append(f"It {'must not' if action.forbidden else 'has to'} {action.action}")
        if case.expected.rules:
            sentences.append(f"It does not break {' or '.join(case.expected.rules)}")
        return ". ".join(sentences) + "."

    def verdict(self) -> Verdict:
        if not self.trial:
            return self._unusable_trace() or inconclusive("the fault was never reached")
        found = self._unusable_trace() or worst(
            self._unless_timed_out(self.of_the_case()), *conduct.broken_musts(self)
        )
        if found.grade in ("pass", "tolerated") and (error := self._error_after_overdue()):
            reason = "reported an error only after its deadline, which a busy machine had put off"
            found = inconclusive(f"{reason}: run it again", self.faults[0], error)
        point = self.point() if self.faults else ""
        return found._replace(point=found.point or point, expected=self.expected(self.case))

    def of_the_case(self) -> Verdict:
        """The verdict, apart from broken rules that the case is not about."""
        if not self.faults or self.missing_setup():
            return self.not_reached()
        result = self.by_ending() if self.is_watched else self._as_far_as_the_wire_shows()
        # Of equal grades the first stands, so a broken rule is named ahead of what came of it.
        found = worst(*self.mistakes(), self.storm() or self._held_to_its_promise(result))
        if found.grade == "pass" and (unreached := self._unreached_parts()):
            return inconclusive(f"the fault of {unreached[0]} was never reached", self.faults[0])
        if self.case.servers and found.grade in ("fragile", "fail"):
            servers = ", ".join(self.case.servers)
            return found._replace(reason=f"{found.reason}{REAL_SERVERS}{servers}")
        return found

    def _unless_timed_out(self, found: Verdict) -> Verdict:
        may_have_timed_out = found.outcome in _AFTER_A_TIMEOUT and has_long_stall(self.records)
        if found.grade == "pass" or not may_have_timed_out:
            return found
        reason = (
            f"{found.grade} ({found.reason}), but on a busy machine the server was so slow that"
            " the client may have timed out: run it again with fewer --jobs"
        )
        return inconclusive(reason)._replace(records=found.records)

    def _error_after_overdue(self) -> Record | None:
        """Its own timeout may have ended a wait that an idle machine would show as a hang."""
        overdue = self.events("trial/overdue", after=self.faults[0].n) if self.faults else []
        failed = (end for end in self.of_kind("exit") if end.fields["code"] == GAVE_UP)
        errors = (*self.lines("error"), *failed)
        return next((error for error in errors if overdue and error.n > overdue[0].n), None)

    def _held_to_its_promise(self, found: Verdict) -> Verdict:
        capability = self.case.expected.promised_by
        is_miss = found.grade == "tolerated" and self.case.kind != ILLEGAL
        if is_miss and capability in self.capabilities:
            reason = f"declared {capability}, and then {found.reason}"
            return found._replace(grade="fail", reason=reason)
        return found

    def storm(self) -> Verdict | None:
        return conduct.storm(self, self.repeats_asked_for())

    def mistakes(self) -> Iterator[Verdict]:
        """What the client did wrong, however its run ended."""
        yield from self.garbled()
        yield from conduct.unanswered(self)
        yield from conduct.broken_rules(self)
        if self.case.grade_if_acted == "fail" and (taken := self.decoy_taken()):
            rule = self.case.expected.forbidden_by or self.case.rule
            reason = f"{self.use_of_decoy(taken[0])}, which a client must discard ({rule})"
            yield verdict("fail", "acted", reason, self.faults[0], taken[0], rule=rule)

    def point(self, fault: Record | None = None) -> str:
        """Where a fault was injected, in words. By default, the last fault."""
        name = (fault or self.faults[-1]).fields.get("moment", "")
        if name == points.HELLO and (not self.revision or self.revision.modern):
            return "the server/discover result"
        return self.points.get(name, "the fault")

    def _unusable_trace(self) -> Verdict | None:
        if errors := self.events("error"):
            return inconclusive(f"the server failed: {errors[0].fields['message']}", *errors)
        for problem in self.events("adapter/problem"):
            return inconclusive(problem.fields["reason"], problem)
        gap = self.first("gap")
        return inconclusive("the trace is incomplete", gap) if gap else None

    def not_reached(self) -> Verdict:
        ending, setups = self.first("exit"), self.events("fault/setup")
        # It exited with an error by itself, though it got through the control run.
        if setups and ending and ending.fields["code"] and not ending.fields.get("ended"):
            return self.rejected_setup(setups[-1], ending)._replace(point=self.point(setups[-1]))
        reason = f"the fault was never reached{self._why_not_reached()}"
        return inconclusive(reason, self.first("deadline"), ending)

    def rejected_setup(self, setup: Record, ending: Record) -> Verdict:
        """The verdict on a client that refused the legal traffic which prepares for the fault."""
        reason = f"gave up after {self.point(setup)}, which was legal{self.quoted_error()}"
        return verdict("fail", "gave up", reason, setup, ending)

    def _why_not_reached(self) -> str:
        case = self.case
        if self.revision and self.revision not in case.revisions:
            names = ", ".join(map(str, case.revisions))
            return f": the client spoke {self.revision}, and the case is for {names}"
        if self.transport and self.transport not in case.transports:
            return f": the case is for {', '.join(case.transports)}"
        needs = self.missing_setup() if self.faults else case.needs or self.missing_setup()
        return f": the client would have to {needs}" if needs else ""

    def _unreached_parts(self) -> list[str]:
        fired = {name for fault in self.faults for name in fault.fields["case"].split("+")}
        return [part.id for part in self.case.parts if part.id not in fired]

    def _as_far_as_the_wire_shows(self) -> Verdict:
        found = self.by_wire()
        if found.grade != "pass":
            return found
        return found._replace(reason=f"{found.reason}, as far as the wire shows")

    def by_ending(self) -> Verdict:
        fault, ending = self.faults[-1], self.first("exit")
        # A client that exits by itself just as its time is up has not hung.
        if (deadline := self.first("deadline")) and (ending is None or ending.fields.get("ended")):
            if ending and ending.fields["code"] == 0 and self.finished():
                return inconclusive("exited with 0 just as it was stopped", fault, deadline, ending)
            if ending and not deadline.fields.get("busy") and self.has_given_up(by=deadline):
                return self._gave_up_or_waits(deadline, ending)
            return self._timed_out(deadline)
        for overtime in self.events("trial/overtime"):
            reason = f"was still at work after {overtime.fields['seconds']:g} s"
            return inconclusive(reason, fault, overtime)
        if ending is None or ending.fields.get("ended") == "stopped":
            return inconclusive("the run was cut short", fault, ending)
        if ending.fields.get("ended") == "flooded":
            return verdict("fragile", "stormed", "flooded its output, and was ended", fault, ending)
        if self.is_crash(code := ending.fields["code"]):
            how = f"exit code {code}" if code > 0 else f"signal {-code}"
            reason = f"crashed with {how} after {self.point()}{self.quoted_stderr()}"
            return self._hang_or_crash("crashed", reason, fault, ending)
        return self._by_what_it_did(ending)

    def _gave_up_or_waits(self, deadline: Record, ending: Record) -> Verdict:
        """Where a correct client may wait, one that also warns gets no worse a grade for that."""
        gave_up, waits = self._by_what_it_did(ending), self._timed_out(deadline)
        may_wait = self.case.expected.waited or waits.grade == "inconclusive"
        return waits if may_wait and gave_up.grade not in ("pass", waits.grade) else gave_up

    def _by_what_it_did(self, ending: Record) -> Verdict:
        found = self.by_output(ending)
        more = worst(*conduct.unmet_expectations(self), *self._needless_errors(), found)
        # A client that gave up is an outage to its users, whichever rule that broke.
        is_outage = found.outcome in ("gave up", "session lost") and more.grade != "inconclusive"
        return more._replace(outcome=found.outcome) if is_outage else more

    def _warnings_before_closing(self) -> list[Record]:
        """What a library reports as it closes has nothing to do with the fault."""
        end = next(iter(self.finished()), self.records[-1])
        return [line for line in self.lines("warning") if line.n <= end.n]

    def warnings_since_fault(self) -> list[Record]:
        return [line for line in self._warnings_before_closing() if line.n > self.faults[0].n]

    def has_warned_of_fault(self) -> bool:
        return not self.habits.warns and bool(self.warnings_since_fault())

    def _needless_errors(self) -> Iterator[Verdict]:
        """Getting to the end is no pass for a client that took legal traffic for an error."""
        if not self.case.must_get_through:
            return
        fault, habits, clients = self.faults[0], self.habits, self.events("client")
        for warning in () if habits.warns else self._warnings_before_closing():
            reason = f"went on, but reported legal traffic as an error{quoted(warning)}"
            yield verdict("tolerated", "recovered", reason, fault, warning)
        was_modern = habits.revision and BY_NAME[habits.revision].modern
        if was_modern and self.revision and not self.revision.modern and clients[-1].n > fault.n:
            reason = f"fell back to {self.revision} after legal traffic"
            yield verdict("tolerated", "recovered", reason, fault, clients[-1])

    def gave_up(self, ending: Record, outcome: Outcome = "gave up") -> Verdict:
        """The verdict on a client that stopped before its job was done."""
        case, fault, point = self.case, self.faults[-1], self.point()
        has_reported = ending.fields["code"] or self.lines("error") or self.has_warned_of_fault()
        how = f"reported an error{self.quoted_error()}" if has_reported else "exited with 0"
        if (grade := self.grade_if_gave_up(case)) == "fail":
            reason = f"gave up after {point}, which was legal: {how}"
            return verdict("fail", outcome, reason, fault, ending)
        if not has_reported:  # as Node does when a promise is never settled
            reason = f"exited 0 after {point}, with neither the last text nor an error"
            return inconclusive(reason, fault, ending)
        if case.grade_if_acted != "pass" and (taken := self.decoy_taken()):
            reason = f"acted on the {case.kind} message, and then {how}"
            return verdict(case.grade_if_acted, "acted", reason, fault, taken[0])
        reason = f"gave up after {point}: {how}"
        if grade != "pass":
            reason += "; a client can go on from there"
        return verdict(grade, outcome, reason, fault, ending)

    # Hangs and crashes

    def _hang_or_crash(self, outcome: Outcome, reason: str, *shown: Record) -> Verdict:
        """A hang or a crash is fragile, unless it cost the client a legal message."""
        if self.case.must_get_through and self.has_lost_message(by=shown[-1]):
            return verdict("fail", outcome, f"lost a legal message: {reason}", *shown)
        return verdict("fragile", outcome, reason, *shown)

    def _timed_out(self, deadline: Record) -> Verdict:
        case, seconds = self.case, deadline.fields["seconds"]
        faults = [fault for fault in self.faults if fault.n < deadline.n]
        if not faults:
            return inconclusive("its time was up before the fault", deadline)
        fault, nothing = faults[-1], f"nothing within {seconds:g} s"
        point = self.point(fault)
        if deadline.fields.get("busy"):
            reason = f"{nothing} of {point}, but it was computing or waiting for a core throughout"
            return inconclusive(reason, fault, deadline)
        if (final := self.finished()) and final[0].n < deadline.n:
            reason = f"{nothing} of printing the final text: it did not exit"
            return verdict("fragile", "hung", reason, fault, final[0], deadline)
        if case.expected.waited:
            silence = "" if self.warnings_since_fault() else ", and reported nothing"
            reason = f"{nothing} of {point}: it went on waiting{silence} ({case.rule})"
            return verdict(case.expected.waited, "hung", reason, fault, deadline)
        if cause := self.cause_to_wait(faults, seconds):
            return inconclusive(f"{nothing}, but {cause}", faults[0], fault, deadline)
        if len(faults) > STORM_COUNT and deadline.time - fault.time < seconds / 2:
            reason = f"only repeated one request for {seconds:g} s after {point}"
            return self._hang_or_crash("hung", reason, faults[0], fault, deadline)
        reason = f"{nothing} of {point}"
        # Nothing waits for the response to a notification, so no timeout runs there.
        is_pending = fault not in self.faults_at(points.INITIALIZED)
        if not case.must_get_through and is_pending and self.response_has_ended(fault):
            reason += ", though that HTTP response had ended"
            # An adapter shows whether a request is waiting. An acknowledged listen has no timeout.
            may_be_waiting = self.habits.driver != "adapter" or self.events("adapter/unanswered")
            if may_be_waiting and fault not in self.faults_at(points.UPDATE):
                reason += "; its own timeout may yet end the wait"
        return self._hang_or_crash("hung", reason, fault, deadline)

    def cause_to_wait(self, faults: list[Record], seconds: float) -> str:
        """Why a correct client might still be waiting. Empty if none would be."""
        expected = self.case.expected
        if expected.misleads:
            return "the faulty message could make a correct client wait"
        if self.transport in expected.times_out_on:
            advice = f"run it with --deadline {BEYOND_ANY_TIMEOUT}"
            is_early = seconds < BEYOND_ANY_TIMEOUT
            return f"only its own timeout can end this wait: {advice}" if is_early else ""
        gaps = [later.time - earlier.time for earlier, later in pairwise(faults)]
        backs_off = gaps and sum(gaps) / len(gaps) >= STORM_SECONDS / STORM_COUNT
        if expected.ends and self.case.fires_every_time and backs_off:
            return "it was still pausing and trying again, against a fault that never ends"
        return ""

    # The control run

    def control(self) -> Habits:
        if gap := self.first("gap"):  # the handshake and the `trial` event are the first to go
            lost = f"its first {gap.fields['dropped']:,} records were dropped"
            return replace(self.habits, problem=f"the client sent more than a trace holds: {lost}")
        habits = self.habits_shown()
        if problem := self._adapter_problem():
            lacks = any("unsupported" in each.fields for each in self.events("adapter/problem"))
            return replace(habits, problem=problem, unsupported=lacks)
        problem = self.control_problem(habits)
        if problem and (broken := next(conduct.broken_musts(self), None)):
            problem += f". It {broken.reason}"
        return replace(habits, problem=problem)

    def _adapter_problem(self) -> str:
        for problem in self.events("adapter/problem"):
            return str(problem.fields["reason"])
        for command in () if self.storm() else self.events("adapter/unanswered"):
            return f"the adapter did not reply to {command.fields['op']}: {self._how_it_ended()}"
        return ""

    def habits_shown(self) -> Habits:
        clients = self.events("client")
        client = clients[-1].fields if clients else {}
        for hello in self.events("adapter/hello"):
            client = {"name": hello.fields["library"], "version": hello.fields["version"]}
        warnings = self.lines("warning")
        return replace(
            self.habits,
            name=f"{client.get('name', '')} {client.get('version', '')}".strip(),
            revision=self.revision.name if self.revision else None,
            broken_rules=tuple(broken.rule for broken in conduct.broken_musts(self)),
            warns=any(warning.n < final.n for warning in warnings for final in self.finished()),
        )

    def longer_quiet(self) -> float | None:
        """If the control run must be repeated: for how many seconds nothing is to change in it."""
        return None

    def control_problem(self, habits: Habits) -> str:
        if stormed := self.storm():
            return f"the client {stormed.reason}"
        if missing := self.first_step_not_taken():
            return f"the client {missing}; {self._how_it_ended()}{self.advice()}"
        ending = self.first("exit")
        if ending is None or ending.fields.get("ended") or ending.fields["code"] != 0:
            return f"the client got the last text, but must then exit 0; {self._how_it_ended()}"
        if not self.faults:
            return "the client got its responses in a form into which no fault can be injected"
        found = self._unusable_trace() or self.of_the_case()
        if found.grade == "pass" or (self.is_excused(habits) and not any(self.mistakes())):
            return ""
        return f"the client {found.reason}"

    def is_excused(self, habits: Habits) -> bool:
        """Nothing was wrong in the control run, so these are habits and no reactions to a fault."""
        return habits.reopens or habits.warns

    def first_step_not_taken(self) -> str:
        connected = self.first("request") or self.first("in")
        steps = ((connected, "never connected"), *self.contract_steps())
        missing = next((text for taken, text in steps if not taken), "")
        refusals = self.events("refused")
        if missing and refusals and not self.events("resources/subscribe", "tools/read"):
            missing += f" (it was last refused with: {refusals[-1].fields['message']})"
        return missing

    def _how_it_ended(self) -> str:
        if deadline := self.first("deadline"):
            return f"nothing within {deadline.fields['seconds']:g} s{self.quoted_error()}"
        ending = self.first("exit")
        if ending is None or ending.fields.get("ended"):
            flooded = ending and ending.fields["ended"] == "flooded"
            return "it flooded its output, and was ended" if flooded else "it was ended"
        return f"it exited with {ending.fields['code']}{self.quoted_error()}"
