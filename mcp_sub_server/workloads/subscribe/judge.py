"""The verdict on a follower, which subscribes and reads each version as it hears of it."""

from dataclasses import dataclass, replace
from functools import cached_property

from mcp_sub_server.faults.points import ANSWER, FIRST_BYTES, OPEN, SUBSCRIBED, UPDATE
from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.evidence import OPENINGS, Habits
from mcp_sub_server.grading.judge import ContractSteps
from mcp_sub_server.grading.verdict import Verdict, inconclusive, verdict
from mcp_sub_server.protocol.methods import ACKNOWLEDGED
from mcp_sub_server.rules.clients import HANDSHAKES
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.common.judge import ReviewJudge
from mcp_sub_server.workloads.common.review import (
    EVERY_ANSWER,
    FAULTED,
    FINAL,
    FINAL_ANSWER,
    FIRST,
    FIRST_ANSWER,
)

# In the control run nothing changes for so long. A read in the second half of that time is a poll.
QUIET_SECONDS = 1.5
# A follower that reads more often than this after subscribing is polling too.
_MAX_FIRST_READS = 3


@dataclass(frozen=True)
class FollowerHabits(Habits):
    # It prints each text as it reads it, and not only as it exits.
    prints_at_once: bool = False
    # How often it reads as it starts.
    first_reads: int = 1
    # It does not read until its listen is acknowledged, so a read shows that it saw that.
    waits_for_ack: bool = False


class FollowerJudge(ReviewJudge):
    habits: FollowerHabits
    habits_type = FollowerHabits
    points = {  # noqa: RUF012
        **ReviewJudge.points,
        SUBSCRIBED: "the response to its subscription",
        FIRST_ANSWER: "the response to its first read",
        UPDATE: "the update",
        ANSWER: "the response to its read",
        FINAL_ANSWER: "the response to its last read",
    }

    @classmethod
    def goal(cls, case: Case) -> str:
        if case.must_get_through and not case.serves.get("no_updates"):
            return "The client returns the updated text unchanged, and follows the next update too"
        return "The client goes on, and reads the resource's final text"

    @cached_property
    def case(self) -> Case:
        """An unusable response is a reason to stop. A notification is not: no request awaits it."""
        case = super().case
        if self.faults and self.faults == self.faults_at(UPDATE) and not case.expected.ends:
            return replace(case, expected=replace(case.expected, fails=""))
        return case

    def has_given_up(self, by: Record) -> bool:
        """A warning may be all that a library says of a lost stream, if nothing comes of it."""
        if self.habits.warns or self.finished() or self.faults[0].n > by.n:
            return False
        if self.events("adapter/unanswered"):  # whatever the library said, its caller still waits
            return False
        # What it said of a fault at an earlier point does not explain this wait.
        fault = self.faults_at(self.faults[-1].fields["moment"])[0]
        return any(fault.n < warning.n < by.n for warning in self.lines("warning"))

    def by_ending(self) -> Verdict:
        found = super().by_ending()
        stood_still = found.outcome in ("gave up", "session lost") and self._was_stopped()
        if found.grade == "pass" and stood_still and self.habits.driver != "adapter":
            reason = "warned and then stood still, and nothing shows whether its request had ended"
            return inconclusive(reason, self.faults[-1], self.first("deadline"))
        if found.outcome == "hung" and (session := self._session_without_subscription()):
            reason = "started a new session, but did not subscribe again, so no update could come"
            shown = self.faults[0], session, self.first("deadline")
            return verdict(found.grade, "hung", reason, *shown, rule="res.updated")
        return found

    def _was_stopped(self) -> bool:
        return any(ending.fields.get("ended") for ending in self.of_kind("exit"))

    def _session_without_subscription(self) -> Record | None:
        """The last session, if it replaced one that had subscribed. Subscriptions end with it."""
        subscribes = self.events("resources/subscribe")
        if not subscribes or self.finished():
            return None
        sessions = self.events("initialized", after=max(subscribes[-1].n, self.faults[0].n))
        return sessions[-1] if sessions else None

    def by_output(self, ending: Record) -> Verdict:
        if final := self.finished():
            return self._got_to_the_end(final[0])
        if ending.fields["code"] == 0 and (reads := self.reads(FINAL)):
            reason = "read the final text and exited, but did not print it"
            return inconclusive(reason, reads[0], ending)
        has_lost_session = self.events("session/end", after=self.faults[0].n) and any(
            end.fields["reason"] == "expired" for end in self.events("session/end")
        )
        return self.gave_up(ending, "session lost" if has_lost_session else "gave up")

    def by_requests(self) -> Verdict:
        fault = self.faults[-1]
        final = next((read for read in self.reads(FINAL) if read.n > self.faults[0].n), None)
        if final is None:
            waiting = "the final text" if self.reads(FAULTED) else "the updated text"
            return inconclusive(f"has not read {waiting} since {self.point()}", fault)
        found = self._got_to_the_end(final)
        # Only its output would show that it lost or garbled a text, or took the decoy for one.
        in_a_text = self.faults_at(*EVERY_ANSWER) and found.outcome != "recovered"
        has_decoy = any(b"status: decoy" in out.data for out in self.of_kind("out"))
        if found.grade == "pass" and (in_a_text or has_decoy):
            reason = (
                "went on to the final text, but the wire cannot show what it made of the answer"
            )
            return inconclusive(reason, fault, final)
        return found

    def _got_to_the_end(self, final: Record) -> Verdict:
        fault, must_get_through = self.faults[0], self.case.must_get_through
        if final.n < fault.n:
            return inconclusive("had the final text before the fault", final, fault)
        if must_get_through and (dropped := self._dropped_the_stream()):
            return dropped
        can_tell = self.is_watched or fault not in self.faults_at(ANSWER)
        if can_tell and (acted := self.acted_on_it(final)):
            return acted
        at_reads = self.faults_at(ANSWER)
        if self.is_watched and at_reads and self.is_intact and not self.shown("faulted"):
            if must_get_through:
                reason = "lost the response to its read: the text was never printed"
                return verdict("fail", "lost a message", reason, at_reads[-1], final)
            if not self._read_has_ended(at_reads):
                reason = "went on at the next update, but its read ended in neither text nor error"
                return inconclusive(reason, at_reads[-1], final)
        updates, reads = self.faults_at(UPDATE), self.reads(FAULTED)
        if must_get_through and updates and reads and reads[0].n < updates[0].n:
            reason = "had the text without the update, so nothing shows that the update arrived"
            return inconclusive(reason, fault, final)
        if self._only_the_acknowledgment_was_faulty() and not self.habits.waits_for_ack:
            reason = "is not known to wait for the acknowledgment, so it may not have read this one"
            return inconclusive(reason, fault, final)
        return self.passed(final)

    def _dropped_the_stream(self) -> Verdict | None:
        """To close a healthy stream and get by with another is to refuse what it held."""
        if self.habits.reopens or "subscriptions/listen" in self.case.expected.repeats:
            return None
        streams = {opening.wire for opening in self.events(*OPENINGS)}
        faults = self.faults_at(OPEN, FIRST_BYTES, SUBSCRIBED, UPDATE)
        wires = streams & {fault.wire for fault in faults if self._sent_something(fault)}
        reads = self.reads(FAULTED) + self.reads(FINAL)
        for close in self.of_kind("close"):
            if close.wire not in wires or close.fields["by"] != "client":
                continue
            reopened = self.events(*OPENINGS, after=close.n)
            if reopened and all(close.n < read.n for read in reads):
                reason = "dropped the stream that carried a legal message, and opened another"
                if not self.is_watched:  # no control run has shown whether it always does
                    return inconclusive(reason, faults[0], close, reopened[0])
                return verdict("fail", "lost a message", reason, faults[0], close, reopened[0])
        return None

    def _sent_something(self, fault: Record) -> bool:
        """To leave a stream that has been silent since the fault is to refuse nothing."""
        sent = self.sent_after(fault)
        if any(out.data.startswith(b"HTTP/1.1 405 ") for out in sent):  # there was no stream
            return False
        return any(out.fields["step"] != "head" or fault.fields["moment"] == OPEN for out in sent)

    def _read_has_ended(self, faults: list[Record]) -> bool:
        """Whether a read that gave no text is over. One that hangs does not stop other reads."""
        first, last = faults[0], faults[-1]
        # Since the first, because the next update can come in the middle of the last.
        if self.has_warned_of_fault() or self.events(*HANDSHAKES, *OPENINGS, after=first.n):
            return True
        # To ask again shows that it sees such a read end. After a redirect the id stays the same.
        reads = self.requests("resources/read")
        first_id, last_id = (
            [read.message.get("id") for read in reads if read.record.n < fault.n][-1:]
            for fault in (first, last)
        )
        is_provoked = "resources/read" in self.case.expected.repeats
        if first_id != last_id or (len(faults) > 1 and not is_provoked):
            return True
        # It was answered, and there was nothing to print.
        return any(b'"contents":[]' in out.data for out in self.sent_after(last))

    def _only_the_acknowledgment_was_faulty(self) -> bool:
        """A client can lose it and still follow, unless it must react to it or it reconnects."""
        listens = {listen.wire for listen in self.events("subscriptions/listen")}
        at_ack = [f for f in self.faults_at(FIRST_BYTES, SUBSCRIBED) if f.wire in listens]
        return at_ack == self.faults and not self.case.expected.actions and not self.came_back()

    # The control run

    def contract_steps(self) -> ContractSteps:
        return (
            (self._has_subscribed(), "never subscribed to the resource"),
            (self.events("resources/read"), "never read the resource"),
            (self.updates or self.reads(FAULTED), "had no stream open when the update came"),
            (self.reads(FAULTED) and self.reads(FINAL), "did not read again after an update"),
            (
                self.shown("faulted") and self.shown("final"),
                'did not print each text as a line of JSON, {"uri": ..., "text": ...}',
            ),
        )

    def advice(self) -> str:
        if not self.messages or self._has_subscribed():
            return ""
        used_tools = self.requests("tools/call", "tools/list")
        which = "It only used tools" if used_tools else "If it only calls tools"
        return f". {which}: use --workload tools, or --workload call if you cannot change it"

    def habits_shown(self) -> Habits:
        habits = FollowerHabits.of(vars(super().habits_shown()))
        wires = (opening.wire for opening in self.events(*OPENINGS))
        return replace(
            habits,
            prints_at_once=all(map(self._printed_in_time, (FIRST, FAULTED))),
            reopens=sum(not self.sessions.before_work(wire, habits.sessions) for wire in wires) > 1,
            first_reads=len(self.reads(FIRST)),
            waits_for_ack=self._waited_for_the_acknowledgment(),
        )

    def control_problem(self, habits: Habits) -> str:
        if not self.storm() and not self.first_step_not_taken() and self._polls():
            return "the client reads without being told to, so a lost update would go unnoticed"
        return super().control_problem(habits)

    def longer_quiet(self) -> float | None:
        """A slow client, or a slow machine, takes a longer wait to tell whether it polls."""
        if self.first("gap") or self.first_step_not_taken() or self.storm():
            return None
        interval = self.reads(FINAL)[0].time - self.reads(FAULTED)[0].time
        if interval < QUIET_SECONDS / 2 and not self.events("trial/stalled") and not self._polls():
            return None
        return round(2 * max(QUIET_SECONDS, 2 * interval), 1)

    def _has_subscribed(self) -> bool:
        has_uris = any(listen.fields["uris"] for listen in self.events("subscriptions/listen"))
        return has_uris or bool(self.events("resources/subscribe"))

    def _printed_in_time(self, version: int) -> bool:
        lines, later = self.with_token(f"\nversion: {version}\n"), self.reads(version + 1)
        return bool(lines and later) and lines[0].n < later[0].n

    def _waited_for_the_acknowledgment(self) -> bool:
        """The control run holds it back for a moment, to see this."""
        listens = self.events("subscriptions/listen")
        acks = [out for out in self.of_kind("out") if out.fields.get("method") == ACKNOWLEDGED]
        reads = [read for read in self.reads(FIRST) if listens and read.n > listens[0].n]
        return bool(acks and reads) and acks[0].n < reads[0].n

    def _polls(self) -> bool:
        if not self.updates:
            return True
        quiet = self.events("trial/watched")[-1].fields["stillness"]
        quiet_from = self.events("resource/update")[0].time - quiet / 2
        subscribed = self.events("resources/subscribe", "subscriptions/listen")[0]
        reads = [read for read in self.reads(FIRST) if read.n > subscribed.n]
        return len(reads) > _MAX_FIRST_READS or any(read.time > quiet_from for read in reads)
