"""The verdict on a caller, and on an agent, whose output is what it sends to its model."""

from collections.abc import Sequence

from mcp_sub_server.faults.kinds import Merge
from mcp_sub_server.faults.points import ACCEPTED, ANSWER, DELETE
from mcp_sub_server.grading import conduct
from mcp_sub_server.grading.case import ILLEGAL, LEGAL, Case
from mcp_sub_server.grading.evidence import quoted
from mcp_sub_server.grading.judge import ContractSteps, Judge
from mcp_sub_server.grading.verdict import Verdict, inconclusive, verdict, worst
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.common.calling import CallingJudge
from mcp_sub_server.workloads.common.model import NOT_OFFERED
from mcp_sub_server.workloads.common.review import (
    EVERY_ANSWER,
    FINAL,
    FINAL_ANSWER,
    FIRST,
    FIRST_ANSWER,
)


class CallerJudge(CallingJudge):
    points = {  # noqa: RUF012
        **CallingJudge.points,
        FIRST_ANSWER: "the response to its first call",
        ANSWER: "the response to its call",
        FINAL_ANSWER: "the response to its last call",
    }

    @classmethod
    def of(cls, records: Sequence[Record]) -> Judge:
        judge = cls(records)
        return AgentJudge(records) if judge.habits.driver == "agent" else judge

    @classmethod
    def goal(cls, case: Case) -> str:
        if case.must_get_through:
            return "The client returns this result unchanged, and its next call succeeds"
        return "The client goes on, and a later call succeeds"

    @classmethod
    def may_stop(cls, case: Case) -> bool:
        """After one call that fails, a caller can make another."""
        faulty = [trigger for trigger in case.triggers if not trigger.setup]
        is_one_call = all(
            {ACCEPTED, ANSWER, FINAL_ANSWER} & {*each.points} and each.times and not each.seconds
            for each in faulty
        )
        return bool(case.expected.fails) and not is_one_call

    def use_of_decoy(self, taken: Record) -> str:
        is_listed = taken in self.lines("tools")
        return "listed the tool under test" if is_listed else super().use_of_decoy(taken)

    def by_output(self, ending: Record) -> Verdict:
        # An error as it closes counts only if that is where the fault was.
        fails_to_close = ending.fields["code"] != 0 and self.faults_at(DELETE)
        if (final := self.finished()) and not fails_to_close:
            return self._got_to_the_end(final[0])
        if ending.fields["code"] == 0 and (calls := self.reads(FINAL)):
            reason = "got the final text and exited, but did not print it"
            return inconclusive(reason, calls[0], ending)
        return self.stopped_early(ending)

    def stopped_early(self, ending: Record) -> Verdict:
        errors = self.lines("error")
        if self.case.kind == LEGAL and len(self.lines("text")) > FINAL and not errors:
            reason = f"printed the same result again and again after {self.point()}"
            return verdict("fail", "lost a message", reason, self.faults[-1], ending)
        # It went on calling, but no call reached the tool any more.
        is_cut_off = len(errors) > len(self.faults) and not self.reads(FINAL)
        return self.gave_up(ending, "session lost" if is_cut_off else "gave up")

    def by_requests(self) -> Verdict:
        fault, calls = self.faults[-1], self.reads(FINAL)
        if not any(call.n > self.faults[0].n for call in calls):
            return inconclusive(f"has not called for the final text since {self.point()}", fault)
        reason = "went on calling, but the wire cannot show what it made of the answers"
        return inconclusive(reason, fault, calls[-1])

    def _got_to_the_end(self, final: Record) -> Verdict:
        fault = self.faults[0]
        if acted := self.acted_on_it(final):
            return acted
        if not (errors := self.errors()):
            return self.by_results(final)
        is_that_call = fault in self.faults_at(*EVERY_ANSWER)
        which = "the call with the fault" if is_that_call else f"a call after {self.point(fault)}"
        failed = f"{which} failed{quoted(errors[0])}"
        if self.habits.driver == "bridge" and "InvalidMessage" in failed:
            failed += " in our client, behind the bridge"
        expected = self.case.expected
        if self.grade_if_gave_up(self.case) == "fail":
            reason = f"lost a legal response: {failed}"
            return verdict("fail", "lost a message", reason, fault, errors[0], final)
        if expected.fails or expected.gave_up == "pass":
            reason = f"{failed}, and a later one worked"
            return verdict("pass", "recovered", reason, fault, errors[0])
        reason = f"{failed}, though a client can get its result, and a later one worked"
        return verdict("tolerated", "recovered", reason, fault, errors[0])

    def by_results(self, final: Record) -> Verdict:
        """For a client that reported no error."""
        case, fault, others = self.case, self.faults[0], self.other_texts()
        if self.shown("faulted") or (not self.is_intact and case.kind != ILLEGAL):
            return self.passed(final)
        if case.must_get_through:
            reason = f"lost the response to its call: the text was never shown{self.quoted_error()}"
            return verdict("fail", "lost a message", reason, fault, *others[:1], final)
        if others:
            reason = f"gave a result for the {case.kind} message{quoted(others[0])}, and went on"
            return verdict(case.grade_if_acted, "acted", reason, fault, others[0], final)
        reason = "called again by itself, and got the final text"
        return verdict("pass", "recovered", reason, fault, final)

    def errors(self) -> list[Record]:
        # An `isError` result may be marked as an error, but it has the token.
        return [line for line in self.lines("error") if line not in self.shown("faulted")]

    def other_texts(self) -> list[Record]:
        """The results that it showed which are none of the three versions."""
        known = {line.n for name in ("faulted", "final") for line in self.shown(name)}
        texts = [line for line in self.lines("text") if line.n not in known]
        return [line for line in texts if line.fields.get("version") != FIRST]

    def contract_steps(self) -> ContractSteps:
        return (
            (self.events("tools/list"), "never listed the tools"),
            (self.reads(FIRST), "never called the tool"),
            (self.reads(FINAL), "did not call again until a text said status: reviewed"),
            (
                self.shown("faulted") and self.shown("final"),
                'did not print each result as a line of JSON, {"text": ...}',
            ),
        )

    def advice(self) -> str:
        is_one_call = len(self.requests("tools/call")) == 1
        return ". It made one call: use --workload call" if is_one_call else ""


class AgentJudge(CallerJudge):
    """An agent has no contract with us. It may put its own words around a result, or omit some."""

    def garbled_among(self, lines: list[Record], name: str) -> list[Record]:
        return [line for line in lines if line.fields.get("damaged")]

    def errors(self) -> list[Record]:
        """Not every model API marks an error, so words in place of a result are one too."""
        can_tell = self.is_intact and not self.has_several_parts
        words = [line for line in self.other_texts() if line.fields["start"]]
        return super().errors() or (words if can_tell else [])

    def _got_to_the_end(self, final: Record) -> Verdict:
        """An agent that accepts a result with no text has words for that too, like "(empty)"."""
        found = super()._got_to_the_end(final)
        words = [] if super().errors() else self.errors()
        if found.grade == "pass" and words and self._sent_empty_result():
            reason = f"showed its model words that are not marked as an error{quoted(words[0])}"
            return inconclusive(f"{reason}, so it may have used the result", self.faults[0], *words)
        return found

    def _sent_empty_result(self) -> bool:
        sent = (out.data for fault in self.faults_at(ANSWER) for out in self.sent_after(fault))
        result = next((data for data in sent if b'"result":' in data), b"")
        is_invalid = self.case.kind == ILLEGAL and self.case.rule == "rpc.schema"
        return is_invalid and bool(result) and b"status: " not in result

    def by_ending(self) -> Verdict:
        """We run it with no terminal, so it is not to blame if it cannot ask its user."""
        found = super().by_ending()
        lines = [line for line in self.lines("needs_terminal") if line.n > self.faults[0].n]
        if found.grade == "pass" or not lines:
            return found
        reason = f"was run with no terminal, and needs one to ask its user{quoted(lines[0])}"
        forbidden = conduct.unmet_expectations(self, may_yet_act=True)
        return worst(inconclusive(reason, self.faults[0], lines[0]), *forbidden)

    def stopped_early(self, ending: Record) -> Verdict:
        return self._withheld_the_tool(self.faults[-1]) or super().stopped_early(ending)

    def rejected_setup(self, setup: Record, ending: Record) -> Verdict:
        return self._withheld_the_tool(setup) or super().rejected_setup(setup, ending)

    def _withheld_the_tool(self, listed: Record) -> Verdict | None:
        """No MUST makes a host offer every tool, and a model API may not take the tool's schema."""
        faults = (fault for trigger in self.case.triggers for fault in trigger.faults)
        merged = (fault.members for fault in faults if isinstance(fault, Merge))
        has_odd_schema = any("inputSchema" in each or "outputSchema" in each for each in merged)
        errors = [line for line in self.lines("error") if NOT_OFFERED in line.fields["message"]]
        if has_odd_schema and errors and self.grade_if_gave_up(self.case) != "pass":
            reason = "withheld the tool from its model, because of the tool's schema"
            return verdict(self.case.expected.withheld, "gave up", reason, listed, errors[0])
        return None

    def by_results(self, final: Record) -> Verdict:
        """Which parts of a result reach the model is the host's choice, and never a fail."""
        if not self.has_several_parts:
            return super().by_results(final)
        missing = [name for name, token in self.tokens.items() if not self.with_token(token)]
        if not missing:  # which holds too if the result had no text in it
            return self.passed(final)
        # A value such as `false` has no room for a token.
        shows_value = "structured" in self.trial["digests"] and self.shown("structured")
        if shows_value or len(missing) < len(self.tokens) - 1:
            parts = " or ".join(f"the {name.replace('faulted', 'text')}" for name in missing)
            reason = f"showed its model a part of the result, without {parts}"
            return verdict("pass", "showed part", reason, self.faults[0], final)
        others = self.other_texts()
        reason = f"showed its model nothing of the result{quoted(others[0]) if others else ''}"
        return verdict("tolerated", "showed part", reason, self.faults[0], *others[:1], final)
