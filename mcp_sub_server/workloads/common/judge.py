"""The part of a verdict that rests on the three versions of the review. See `review.py`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from mcp_sub_server.faults import points
from mcp_sub_server.faults.points import ANSWER
from mcp_sub_server.faults.sessions import SESSION_START, Sessions
from mcp_sub_server.grading import conduct
from mcp_sub_server.grading.case import ILLEGAL
from mcp_sub_server.grading.evidence import OPENINGS, Habits, member_of
from mcp_sub_server.grading.judge import Judge
from mcp_sub_server.grading.verdict import Verdict, inconclusive, verdict, worst
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import members
from mcp_sub_server.rules.clients import HANDSHAKES
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.common.review import DECOY, FAULTED, FINAL, FIRST_ANSWER, MAX_CALLS

# A point -> the events that show the client asking for the same thing again.
_REPEATED_BY = {
    points.HELLO: HANDSHAKES,
    points.LIST: ("resources/list", "tools/list"),
    points.SUBSCRIBED: ("subscriptions/listen", "resources/subscribe"),
}
# The rules of the cases whose fault shows only to a client that sends a cursor back.
_NEXT_PAGE_RULES = ("page.cursor", "c.cache-pages")


class ReviewJudge(Judge):
    def __init__(self, records: Sequence[Record]) -> None:
        super().__init__(records)
        self.sessions = Sessions(self.of_kind("event"))
        # Where a fault fired again in the session that was to do the work, that one is judged.
        early = self._early_faults()
        again = {fault.fields.get("moment") for fault in self.faults if fault not in early}
        self.faults = [f for f in self.faults if f not in early or f.fields["moment"] not in again]

    def _work(self) -> list[Record]:
        return self.events("resources/subscribe", "resources/read", "tools/call")

    def _early_faults(self) -> list[Record]:
        """Those in a session that the client opens before it works, as in the control run."""
        return [
            fault
            for fault in self.faults
            if self.sessions.before_work(fault.wire, self.habits.sessions)
            if not any(self.sessions.are_same(fault.wire, each.wire) for each in self._work())
        ]

    @cached_property
    def tokens(self) -> dict[str, str]:
        """Those of the "faulted" text, the "final" text, and any other part of a result."""
        return dict(self.trial["tokens"])

    @property
    def is_intact(self) -> bool:
        """The second text was sent unharmed. Only a mutation can make that false."""
        return bool(self.trial.get("intact", True))

    @cached_property
    def updates(self) -> list[Record]:
        sent = self.of_kind("out")
        return [out for out in sent if out.fields.get("method") == ResourceUpdated.method]

    def reads(self, version: int) -> list[Record]:
        """Where the client asked for this version, by a read or through the tool."""
        found = self.events("resources/read", "tools/read")
        return [record for record in found if record.fields["version"] == version]

    def with_token(self, token: str) -> list[Record]:
        return [
            line
            for line in self.of_kind("output")
            if token in line.fields.get("start", "") or token in line.fields.get("tokens", ())
        ]

    def shown(self, name: str) -> list[Record]:
        """The lines that show the "faulted" or the "final" text. A result may have no token."""
        wanted, token = self.trial["digests"][name], self.tokens.get(name)
        exact = [line for line in self.lines("text") if line.fields["digest"] == wanted]
        return exact or (self.with_token(token) if token else [])

    def misprinted(self, token: str) -> list[Record]:
        """The lines that were meant to show this text, but are not JSON in UTF-8."""
        return [
            line
            for line in self.of_kind("output")
            if line.fields["stream"] == "stdout" and not member_of(line)
            if line.data.startswith((b'{"uri"', b'{"text"')) and b'"text"' in line.data
            if token.encode() in line.data and b"jsonrpc" not in line.data
        ]

    # What `Judge` asks for

    def habits_shown(self) -> Habits:
        names = self.sessions.names_up_to(work[0].wire) if (work := self._work()) else []
        return replace(super().habits_shown(), sessions=tuple(names))

    def of_the_case(self) -> Verdict:
        found = super().of_the_case()
        at_start = self.faults_at(*SESSION_START)
        if found.grade == "pass" and self.faults == at_start == self._early_faults():
            reason = "met the fault only in a session that it opens before the one that it works in"
            return inconclusive(reason, self.faults[0])
        is_on_next_page = any(part.rule in _NEXT_PAGE_RULES for part in self.case.each_part)
        if found.grade == "pass" and is_on_next_page and not self._has_paged():
            reason = "the fault was never reached: the client would have to ask for the next page"
            return inconclusive(reason, self.faults[0])
        return found

    def _has_paged(self) -> bool:
        pages = self.requests("resources/list", "tools/list")
        return any("cursor" in members(sent.message, "params") for sent in pages)

    def finished(self) -> list[Record]:
        return self.shown("final")

    def decoy_taken(self) -> list[Record]:
        decoy = self.trial["decoy"]
        read = [record for record in self.reads(DECOY) if decoy in record.fields["uri"]]
        return read or self.with_token(decoy) or self.misprinted(decoy)

    def repeats_asked_for(self) -> Mapping[str, int]:
        # Each update that we sent is a reason to read.
        return {"resources/read": len(self.updates), "tools/call": MAX_CALLS}

    def garbled(self) -> Iterator[Verdict]:
        for name in ("faulted", "final") if self.is_intact else ("final",):
            lines = self.shown(name)
            garbled = self.garbled_among(lines, name)
            if garbled and len(garbled) >= len(lines):
                reason = "printed a text that differs from the one that was sent"
                yield verdict("fail", "garbled", reason, self.faults[0], garbled[0])

    def garbled_among(self, lines: list[Record], name: str) -> list[Record]:
        return [line for line in lines if line.fields.get("digest") != self.trial["digests"][name]]

    def by_ending(self) -> Verdict:
        for token in self.tokens.values():
            if (lines := self.misprinted(token)) and not self.with_token(token):
                reason = "printed the text, but not as a line of JSON in UTF-8"
                return inconclusive(reason, self.faults[-1], lines[0])
        found = super().by_ending()
        # To page at all is only a SHOULD. A client that does page must get every cursor right.
        is_paged = "c.cursor" in self.case.expected.rules
        if is_paged and not self._has_paged() and found.outcome not in ("crashed", "unknown"):
            reason = "never asked for the second page of the list (c.pages)"
            return verdict("tolerated", "gave up", reason, self.faults[0], rule="c.pages")
        return found

    def by_wire(self) -> Verdict:
        may_yet_act = not self.reads(FINAL)
        return worst(self.by_requests(), *conduct.unmet_expectations(self, may_yet_act))

    def by_requests(self) -> Verdict:
        """How far the requests alone show that the client got."""
        raise NotImplementedError

    # For a client that got to the last text

    def acted_on_it(self, last: Record) -> Verdict | None:
        """The verdict on a client that used the faulty message as if it were right."""
        if (acted := self._sign_of_acting()) is None:
            return None
        reason = f"acted on the {self.case.kind} message, and went on"
        if (not self.is_watched or self.warnings_since_fault()) and not self.decoy_taken():
            return inconclusive("went on, but may have reported an error", self.faults[0], last)
        return verdict(self.case.grade_if_acted, "acted", reason, self.faults[0], acted, last)

    def _sign_of_acting(self) -> Record | None:
        if taken := self.decoy_taken():
            return taken[0]
        fault = self.faults[0]
        if not self.case.expected.sole_answer or self.lines("error") or self.has_warned_of_fault():
            return None
        # With no correct message to go by, a client that neither asks again nor objects used this.
        if repeats := _REPEATED_BY.get(fault.fields["moment"]):
            return None if self.events(*repeats, after=fault.n) else fault
        return None if self._asked_again() else fault

    def _asked_again(self) -> bool:
        return any(read.n > self.faults[0].n for read in self.reads(FAULTED))

    def came_back(self) -> bool:
        """After the fault, it asked for the same text again, or connected or listened anew."""
        fault = self.faults[0]
        was_under_way = fault in self.faults_at(
            points.SUBSCRIBED, points.UPDATE, FIRST_ANSWER, ANSWER
        )
        anew = was_under_way and self.events(*HANDSHAKES, *OPENINGS, after=fault.n)
        return bool(anew) or (fault in self.faults_at(ANSWER) and self._asked_again())

    def passed(self, last: Record, how_far: str = "went on to the final text") -> Verdict:
        fault = self.faults[0]
        if not self.case.must_get_through and self.came_back():
            return verdict("pass", "recovered", f"recovered, and {how_far}", fault, last)
        did = "survived" if self.case.kind == ILLEGAL else "coped"
        return verdict("pass", "coped", f"{did}, and {how_far}", fault, last)
