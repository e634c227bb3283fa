"""The control: does the client follow plain traffic at all, and what are its habits?"""

from collections.abc import Sequence
from typing import NamedTuple

from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.trace.records import Record
from mcp_sub_server.verdicts.fuzz.breaches import abandoned_stream
from mcp_sub_server.verdicts.fuzz.evidence import FAULTED, FINAL, Evidence
from mcp_sub_server.verdicts.fuzz.judge import judge, last_words

# A read this long after the client was ready, with no update sent, is not part of its start.
_UNPROMPTED_SECONDS = 0.7


class Control(NamedTuple):
    # Why the client cannot be tested. Empty if it can.
    problem: str
    revision: str | None = None
    name: str = ""
    # It prints each text as it reads it, rather than at its exit.
    prints_at_once: bool = False
    # It closes its stream and opens another, even when nothing is wrong.
    reopens: bool = False


def judge_control(records: Sequence[Record]) -> Control:
    evidence = Evidence(records)
    clients = evidence.events("client")
    client = clients[-1].fields if clients else {}
    final_read = next(iter(evidence.reads(FINAL)), None)
    early = [it for it in evidence.shown("faulted") if final_read and it.n < final_read.n]
    modern = evidence.events("subscriptions/listen")
    return Control(
        _problem(evidence),
        client.get("revision") or (evidence.terms.get("modern") if modern else None),
        f"{client.get('name', '')} {client.get('version', '')}".strip(),
        prints_at_once=bool(early),
        reopens=abandoned_stream(evidence) is not None,
    )


def _problem(evidence: Evidence) -> str:
    if missing := _first_step_not_taken(evidence):
        return f"the client {missing}; {_ending(evidence)}"
    if _reads_unprompted(evidence):
        return "the client reads without being told to, so a lost update would go unnoticed"
    ending = evidence.first("exit")
    if evidence.first("deadline") or ending is None or ending.fields["code"] != 0:
        return f"the client printed the final text, but must then exit 0; {_ending(evidence)}"
    verdict = judge(evidence.records)
    return (
        ""
        if verdict.grade == "pass" or abandoned_stream(evidence)
        else f"the client {verdict.reason}"
    )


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
    updates = (it for it in evidence.records if it.fields.get("method") == ResourceUpdated.method)
    told = next(updates, None)
    if told is None or not evidence.faults or evidence.reads(FINAL)[0].n < told.n:
        return True
    quiet_from = evidence.faults[0].time + _UNPROMPTED_SECONDS
    return any(it.time > quiet_from and it.n < told.n for it in evidence.events("resources/read"))


def _ending(evidence: Evidence) -> str:
    if deadline := evidence.first("deadline"):
        return f"nothing within {deadline.fields['seconds']:g} s{last_words(evidence)}"
    ending = evidence.first("exit")
    if ending is None or ending.fields.get("ended"):
        return "it flooded its output, or stormed the server, and was ended"
    return f"it exited with {ending.fields['code']}{last_words(evidence)}"
