"""The control: does the client follow plain traffic at all, and what are its habits?"""

from collections.abc import Sequence
from typing import NamedTuple

from mcp_sub_server.analysis.verdicts.breaches import breaches, storm
from mcp_sub_server.analysis.verdicts.evidence import FAULTED, FINAL, FIRST, OPENINGS, Evidence
from mcp_sub_server.analysis.verdicts.judge import judge, last_words
from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.trace.records import Record

# Nothing changes for so long. A read in the second half of it is no part of the client's start.
STILL_SECONDS = 1.5
# So many reads after it has subscribed are no start either, whenever they come.
_MAX_FIRST_READS = 3


class Control(NamedTuple):
    # Why the client cannot be tested. Empty if it can.
    problem: str
    revision: str | None = None
    name: str = ""
    # It prints each text as it reads it, rather than at its exit.
    prints_at_once: bool = False
    # It closes its stream and opens another, even when nothing is wrong.
    reopens: bool = False
    # How often it reads as it starts.
    first_reads: int = 1


def judge_control(records: Sequence[Record]) -> Control:
    evidence = Evidence(records)
    clients = evidence.events("client")
    client = clients[-1].fields if clients else {}
    # A client of the modern era need not say who it is.
    listened = revisions.NEWEST.name if evidence.events("subscriptions/listen") else None
    return Control(
        _problem(evidence),
        client.get("revision") or listened,
        f"{client.get('name', '')} {client.get('version', '')}".strip(),
        prints_at_once=all(_printed_in_time(evidence, it) for it in (FIRST, FAULTED)),
        reopens=len(evidence.events(*OPENINGS)) > 1,
        first_reads=len(evidence.reads(FIRST)),
    )


def stillness_needed(records: Sequence[Record]) -> float | None:
    """A longer stillness, if it takes one to tell a slow client from one that polls."""
    evidence = Evidence(records)
    faulted, final = evidence.reads(FAULTED), evidence.reads(FINAL)
    if not faulted or not final or _first_step_not_taken(evidence) or storm(evidence):
        return None
    interval = final[0].time - faulted[0].time
    in_doubt = evidence.events("trial/stalled") or _reads_unprompted(evidence)
    if interval < STILL_SECONDS / 2 and not in_doubt:
        return None
    return round(2 * max(STILL_SECONDS, 2 * interval), 1)


def _printed_in_time(evidence: Evidence, version: int) -> bool:
    lines, later = evidence.printed(f"\nversion: {version}\n"), evidence.reads(version + 1)
    return bool(lines and later) and lines[0].n < later[0].n


def _problem(evidence: Evidence) -> str:
    if stormed := "demands" in evidence.terms and storm(evidence):
        return f"the client {stormed.reason}"
    if missing := _first_step_not_taken(evidence):
        return f"the client {missing}; {_ending(evidence)}"
    if _reads_unprompted(evidence):
        return "the client reads without being told to, so a lost update would go unnoticed"
    ending = evidence.first("exit")
    if evidence.first("deadline") or ending is None or ending.fields["code"] != 0:
        return f"the client printed the final text, but must then exit 0; {_ending(evidence)}"
    verdict = judge(evidence.records)
    # To reopen a stream is a habit here, since nothing was wrong with it.
    is_habit = len(evidence.events(*OPENINGS)) > 1 and not any(breaches(evidence))
    return "" if verdict.grade == "pass" or is_habit else f"the client {verdict.reason}"


def _first_step_not_taken(evidence: Evidence) -> str:
    subscribed = evidence.events("resources/subscribe") or [
        it for it in evidence.events("subscriptions/listen") if it.fields["uris"]
    ]
    told = any(it.fields.get("method") == ResourceUpdated.method for it in evidence.records)
    steps = (
        (evidence.of_kind("request") or evidence.of_kind("in"), "never connected"),
        (subscribed, "never subscribed to the resource"),
        (evidence.events("resources/read"), "never read the resource"),
        (told or evidence.reads(FAULTED), "had no stream open when the update came"),
        (evidence.reads(FAULTED) and evidence.reads(FINAL), "did not read again after an update"),
        (
            evidence.shown("faulted") and evidence.shown("final"),
            'did not print each text as a line of JSON, {"uri": ..., "text": ...}',
        ),
    )
    missing = next((text for taken, text in steps if not taken), "")
    refusals = evidence.events("refused") if missing and not subscribed else []
    return missing + (
        f" (it was last refused with: {refusals[-1].fields['message']})" if refusals else ""
    )


def _reads_unprompted(evidence: Evidence) -> bool:
    if not any(it.fields.get("method") == ResourceUpdated.method for it in evidence.records):
        return True
    quiet_from = evidence.events("resource/update")[0].time - evidence.terms["stillness"] / 2
    subscribed = evidence.events("resources/subscribe", "subscriptions/listen")[0]
    reads = [it for it in evidence.reads(FIRST) if it.n > subscribed.n]
    return len(reads) > _MAX_FIRST_READS or any(it.time > quiet_from for it in reads)


def _ending(evidence: Evidence) -> str:
    if deadline := evidence.first("deadline"):
        return f"nothing within {deadline.fields['seconds']:g} s{last_words(evidence)}"
    ending = evidence.first("exit")
    if ending is None or ending.fields.get("ended"):
        flooded = ending and ending.fields["ended"] == "flooded"
        return "it flooded its output, and was ended" if flooded else "it was ended"
    return f"it exited with {ending.fields['code']}{last_words(evidence)}"
