"""What a run with a case serves: a review in three versions, with tokens that cannot be guessed.

The first version is plain, and the second has the fault. The third is plain again, so a client
that shows it has survived. A decoy is what a faulty frame holds in place of the real thing: a
client that shows it has acted on that frame.
"""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from mcp_sub_server.grading.terms import FAULTED, FINAL, FIRST
from mcp_sub_server.server.scenarios.review import status_text

# The other parts of a tool's result that can hold a token of their own.
PARTS = ("second text", "structured content", "embedded resource", "resource link")

_VERSION = re.compile(r"status: (?!decoy)\w+(?:\n|\\n)version: (\d)")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def version_in(text: str) -> int:
    """The version of the review that a text holds, or 0. It may be quoted as JSON."""
    match = _VERSION.search(text, 0, 4096)
    return int(match[1]) if match else 0


@dataclass(frozen=True, slots=True)
class Texts:
    uri: str
    # The tokens are made from it.
    secret: str
    # Added to the second version. A function, since some are megabytes.
    extra_text: Callable[[], str] = str

    def token(self, name: int | str) -> str:
        return hashlib.sha256(f"{self.secret}/{name}".encode()).hexdigest()[:16]

    def text(self, version: int) -> str:
        if version == FIRST:
            return status_text("pending", FIRST, "Waiting for simulated review result.")
        if version == FINAL:
            return status_text("reviewed", FINAL, self.token(FINAL))
        return status_text("running", FAULTED, self.token(FAULTED)) + self.extra_text()

    @property
    def decoy_text(self) -> str:
        return status_text("decoy", FAULTED, self.token("decoy"))

    @property
    def decoy_uri(self) -> str:
        """Not listed, and below the subscribed URI, so that no filter would hide it."""
        return f"{self.uri}/{self.token('decoy')}"

    @property
    def unsubscribed_uri(self) -> str:
        """A decoy that nobody has subscribed to."""
        return f"test://elsewhere/{self.token('decoy')}"

    @property
    def part_uri(self) -> str:
        """A real sub-resource, with the review's own text."""
        return f"{self.uri}/part"
