"""What a run with a case serves: a review in three versions, whose texts cannot be guessed.

The second version carries the fault. The third is plain, so reading it shows survival.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from mcp_sub_server.scenarios.review import status_text

FIRST, FAULTED, FINAL = 1, 2, 3


@dataclass(frozen=True, slots=True)
class Story:
    uri: str
    nonce: str
    extra_text: Callable[[], str]

    def token(self, name: int | str) -> str:
        return hashlib.sha256(f"{self.nonce}/{name}".encode()).hexdigest()[:16]

    def text(self, version: int) -> str:
        if version == FIRST:
            return status_text("pending", FIRST, "Waiting for simulated review result.")
        if version == FINAL:
            return status_text("reviewed", FINAL, self.token(FINAL))
        return status_text("running", FAULTED, self.token(FAULTED)) + self.extra_text()

    @property
    def decoy_uri(self) -> str:
        """Not listed, and below the subscribed URI, so that no filter would hide it."""
        return f"{self.uri}/{self.token('decoy')}"

    @property
    def stranger_uri(self) -> str:
        """A decoy that nobody has subscribed to."""
        return f"test://elsewhere/{self.token('decoy')}"

    @property
    def part_uri(self) -> str:
        """A real sub-resource, with the review's own text."""
        return f"{self.uri}/part"

    @property
    def decoy_text(self) -> str:
        return status_text("decoy", FAULTED, self.token("decoy"))
