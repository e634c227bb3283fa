"""The verdict on a case: each step's check, on the trace as it was when that step ended."""

from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.judge import ContractSteps, Judge
from mcp_sub_server.grading.verdict import Grade, Verdict, inconclusive, verdict, worst
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.workloads.session.steps import ScriptStep, decide
from mcp_sub_server.workloads.session.transcript import END, STEP, Transcript

POINT = "script"
# In a generated trial, each call has the label of the point at which it is answered.
CALLS = ("first_call", "second_call", "third_call")


def steps_of(case: Case) -> list[ScriptStep]:
    return [ScriptStep.from_json(stored) for stored in case.serves["steps"]]


class SessionJudge(Judge):
    points = {  # noqa: RUF012
        POINT: "the case's steps",
        **{call: f"the response to its {call.replace('_', ' ')}" for call in CALLS},
    }

    @classmethod
    def goal(cls, case: Case) -> str:
        return str(case.serves["goal"])

    @classmethod
    def expected(cls, case: Case) -> str:
        return f"{cls.goal(case)}."

    @classmethod
    def accepts(cls, case: Case) -> dict[str, Grade]:
        return {"followed": "pass"}

    def contract_steps(self) -> ContractSteps:
        return ((self.requests("tools/call"), "never called the tool"),)

    def of_the_case(self) -> Verdict:
        if not self.faults:
            return inconclusive("the case never began", self.first("deadline"), self.first("exit"))
        # A client that falls back when its probe is slow can leave the era of its control run.
        if self.revision and self.revision not in self.case.revisions:
            return self.not_reached()
        found = worst(*filter(None, [self.storm()]), self._by_class(self._by_steps()))
        # The steps of a generated trial expect the results as its faults rewrite them.
        is_unfaulted = self.case.triggers and not any(map(self.faults_at, CALLS))
        if is_unfaulted and found.outcome in ("coped", "lost a message"):
            return self.not_reached()
        return found

    def _by_class(self, found: Verdict) -> Verdict:
        """After traffic that is not legal, only a broken rule or a wrong result is a fail."""
        if self.case.must_get_through or found.grade != "fail" or found.rule:
            return found
        milder: dict[str, Grade] = {
            "gave up": "tolerated",
            "lost a message": "tolerated",
            "hung": "fragile",
            "crashed": "fragile",
        }
        return found._replace(grade=milder.get(found.outcome, "fail"))

    def _by_steps(self) -> Verdict:
        steps, seen = steps_of(self.case), Transcript()
        current, begun = ScriptStep(), 0
        for record in self.records:
            event = record.fields.get("event", "")
            is_last = event == END or record.kind in ("deadline", "exit")
            if is_last or event.startswith(STEP):
                if isinstance(found := decide(current, seen), Verdict):
                    return found
                if event == END and begun == len(steps):
                    goal = self.goal(self.case)
                    return verdict("pass", "coped", goal[0].lower() + goal[1:], record)
                if is_last:
                    return self._unfinished(ScriptStep() if found else current, seen)
                current, begun = steps[begun], begun + 1
            seen.take(record)
        return inconclusive("the run was cut short")

    def _unfinished(self, step: ScriptStep, seen: Transcript) -> Verdict:
        connect, ending = seen.commands.get("connect"), self.first("exit")
        if connect and connect.outcome == "error":
            reason = f"could not connect: {show(connect.reply.get('error'))}"
            return verdict("fail", "gave up", reason, connect.replied)
        if deadline := self.first("deadline"):
            found, seconds = step.overdue(seen), deadline.fields["seconds"]
            reason = f"{found.reason}: nothing within {seconds:g} s"
            if deadline.fields.get("busy"):
                reason += ", but it was computing or waiting for a core throughout"
                return inconclusive(reason, deadline)
            return found._replace(reason=reason, records=(*found.records, deadline.n))
        if ending is None or ending.fields.get("ended") or self.events(END):
            return inconclusive("the run was cut short", ending)
        reason = f"crashed with exit code {ending.fields['code']}{self.quoted_stderr()}"
        return verdict("fail", "crashed", reason, ending)
