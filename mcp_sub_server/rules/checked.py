"""The rule engine's output: a message, with all that was found out about it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.rules import RULES, Level
from mcp_sub_server.rules.decode.messages import DecodedMessage
from mcp_sub_server.rules.model import Problem, Side

Status = Literal["valid", "invalid", "not checked"]


@dataclass(slots=True, eq=False)
class CheckedMessage:
    message: DecodedMessage
    # Inferred from the method or the request, where the capture does not say.
    sender: Side | None = None
    # The message's own method, or the one that it answers.
    method: str | None = None
    revision: Revision | None = None
    # Nothing said which revision this is.
    assumed: bool = False
    # The schema definition that it was checked against, or else why there was none.
    definition: str | None = None
    not_checked: str = ""
    # For a response: the request that it answers.
    request: DecodedMessage | None = None
    # For a notification: the subscriptions/listen or resources/subscribe that asked for it.
    subscription: DecodedMessage | None = None
    problems: list[Problem] = field(default_factory=list)
    # What breaks no rule but may explain a failure, such as a request that got no answer.
    notes: list[str] = field(default_factory=list)

    @property
    def value(self) -> Any:
        return self.message.value

    @property
    def status(self) -> Status:
        if any(self.severity(problem) == "error" for problem in self.problems):
            return "invalid"
        return "not checked" if self.not_checked else "valid"

    def level(self, problem: Problem) -> Level:
        rule = RULES[problem.rule]
        level = rule.level_in(self.revision) if self.revision else rule.level
        return "SHOULD" if problem.doubtful and level == "MUST" else level

    def severity(self, problem: Problem) -> Literal["error", "warning"]:
        return "error" if self.level(problem) == "MUST" else "warning"

    def add(self, *problems: Problem | None) -> None:
        """Add those of the problems whose rule exists in the message's revision."""
        for problem in filter(None, problems):
            if self.revision is None or self.revision in RULES[problem.rule].revisions:
                self.problems.append(problem)
