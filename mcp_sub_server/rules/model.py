"""A broken rule, and two ways to look into a message that has not been validated."""

from dataclasses import dataclass
from typing import Literal

Side = Literal["client", "server"]
SIDES: tuple[Side, Side] = ("client", "server")
OTHER_SIDE: dict[Side, Side] = {"client": "server", "server": "client"}


@dataclass(frozen=True, slots=True)
class Problem:
    """One way in which one message breaks a rule."""

    rule: str
    # A JSON path such as `$.params.uri`, or `header NAME`, or `status`.
    path: str
    expected: str
    got: str
    # The sender may have a good reason that the message cannot show, so this is a warning at most.
    doubtful: bool = False
    # One sentence, where that says it better than the path, `expected` and `got`.
    summary: str = ""

    @property
    def detail(self) -> str:
        return self.summary or f"{self.path}: expected {self.expected}, got {self.got}"
