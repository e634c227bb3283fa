"""The verdict on a program whose output and exit codes are its own."""

from dataclasses import dataclass, replace

from mcp_sub_server.faults.points import ANSWER
from mcp_sub_server.grading.case import ILLEGAL, LEGAL, Case
from mcp_sub_server.grading.evidence import Habits
from mcp_sub_server.grading.judge import ContractSteps
from mcp_sub_server.grading.verdict import Verdict, inconclusive, verdict
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.common.calling import CallingJudge
from mcp_sub_server.workloads.common.review import FAULTED


@dataclass(frozen=True)
class ProgramHabits(Habits):
    prints_result: bool = True
    # It prints the response as it came, so it shows a decoy without having acted on it.
    prints_raw: bool = False


class OneCallJudge(CallingJudge):
    habits: ProgramHabits
    habits_type = ProgramHabits
    points = {**CallingJudge.points, ANSWER: "the response to its call"}  # noqa: RUF012

    @classmethod
    def goal(cls, case: Case) -> str:
        return "The program prints the result, and exits with 0"

    @classmethod
    def may_stop(cls, case: Case) -> bool:
        """It makes one call, which it may not be safe to send again."""
        return bool(case.expected.fails)

    def by_output(self, ending: Record) -> Verdict:
        case, habits, fault = self.case, self.habits, self.faults[0]
        if ending.fields["code"] != 0:
            return self.gave_up(ending)
        if habits.prints_raw and (decoys := self.with_token(self.trial["decoy"])):
            reason = "prints the response as it came, so nothing shows what it made of the decoy"
            return inconclusive(reason, fault, decoys[0])
        if not habits.prints_raw and (acted := self.acted_on_it(ending)):
            return acted
        if habits.prints_raw and case.kind == ILLEGAL:
            reason = (
                "prints the response as it came, so nothing shows that it would reject this one"
            )
            return inconclusive(reason, fault, ending)
        # Any part of a result will do, since which ones it prints is its own choice.
        if shown := [line for token in self.tokens.values() for line in self.with_token(token)]:
            return self.passed(shown[0], "printed the token")
        if not habits.prints_result:
            calls = self.requests("tools/call")
            if case.kind == LEGAL and calls and calls[-1].record.n > self.faults[-1].n:
                reason = f"went on to call the tool after {self.point()}, and exited 0"
                return verdict("pass", "coped", reason, fault, calls[-1].record)
            reason = "exited 0, but it prints no result, so nothing shows more"
            return inconclusive(reason, fault, ending)
        if habits.prints_raw or self.has_several_parts or not case.must_get_through:
            reason = f"exited 0 after {self.point()}, with neither the whole token nor an error"
            return inconclusive(reason, fault, ending)
        reason = "lost the response to its call: it exited 0, and the token was never printed"
        return verdict("fail", "lost a message", reason, fault, ending)

    def by_requests(self) -> Verdict:
        reason = "the wire cannot show what it made of the response to its one call"
        return inconclusive(reason, self.faults[-1])

    def is_crash(self, exit_code: int) -> bool:
        return exit_code < 0

    def has_lost_message(self, by: Record) -> bool:
        in_time = any(line.n < by.n for line in self.shown("faulted"))
        return self.habits.prints_result and not in_time

    def misprinted(self, token: str) -> list[Record]:
        return []

    def decoy_taken(self) -> list[Record]:
        # An error message may quote the decoy, and a raw body holds it whatever was made of it.
        ending = self.first("exit")
        is_result = ending and ending.fields["code"] == 0 and not self.habits.prints_raw
        return self.with_token(self.trial["decoy"]) if is_result else []

    def garbled_among(self, lines: list[Record], name: str) -> list[Record]:
        """It may put its own words around a text, or spread it over lines, so only damage shows."""
        searched = self.of_kind("output") if len(lines) == 1 else lines
        return [line for line in searched if line.fields.get("damaged")]

    def cause_to_wait(self, faults: list[Record], seconds: float) -> str:
        if self.habits.prints_raw and not self.response_has_ended(faults[-1]):
            return "it prints the response as it comes, and that had not ended"
        return super().cause_to_wait(faults, seconds)

    def contract_steps(self) -> ContractSteps:
        return ((self.reads(FAULTED), "never called the tool"),)

    def advice(self) -> str:
        uses_tools = self.requests("tools/call", "tools/list")
        return ". If it calls a tool of another name, give that with --tool-name" * bool(uses_tools)

    def habits_shown(self) -> Habits:
        is_shown = bool(self.shown("faulted"))
        is_raw = any(line.fields.get("raw") for line in self.of_kind("output"))
        habits = ProgramHabits.of(vars(super().habits_shown()))
        return replace(habits, prints_result=is_shown, prints_raw=is_shown and is_raw)

    def is_excused(self, habits: Habits) -> bool:
        return not self.shown("faulted")
