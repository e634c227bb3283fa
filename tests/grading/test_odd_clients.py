"""Clients that are odd but correct. None may be accused."""

import os
from dataclasses import replace

import pytest

from mcp_sub_server.app import open_runner
from mcp_sub_server.rules.engine import findings
from mcp_sub_server.workloads.catalogue import CASES
from mcp_sub_server.workloads.subscribe.judge import FollowerHabits
from tests.followers.plain_follower.switches import HABITS
from tests.grading.caught_by import HABIT_NEEDED
from tests.grading.trials import (
    LEGACY,
    MODERN,
    MODERN_STDIO,
    OLDEST,
    Trial,
    verdict_of,
)

# For each habit, the cases in which it is most easily taken for a fault.
PASSED = {
    ("legacy-only", LEGACY): ["lifecycle/session-gone-at-request"],
    ("reads-first", MODERN): ["sse/byte-by-byte", "subscription/change-during-gap"],
    ("reads-first", OLDEST): ["subscription/stream-drops"],
    ("reads-first-only", MODERN_STDIO): ["stdio/crlf"],
    ("buffers", LEGACY): ["http/head-before-body", "http/error-500", "sse/character-split"],
    ("prints-late", MODERN): ["sse/crlf", "http/stream-ends-unanswered"],
    ("prints-changes-only", MODERN): ["http/json-replies"],
    ("slow", MODERN): ["resource/pages", "subscription/stream-drops"],
    ("backs-off-long", LEGACY): ["subscription/session-expires", "http/stream-ends-unanswered"],
    ("backs-off-long", MODERN_STDIO): ["stdio/exits-before-answering"],
    ("never-gives-up", MODERN): ["http/error-503-for-a-while", "subscription/refused"],
    ("reopens", MODERN): ["sse/crlf", "subscription/sub-resource", "jsonrpc/id-missing"],
    ("reopens", LEGACY): ["sse/comments", "subscription/stream-closes"],
    ("chatty", MODERN): ["sse/comments", "subscription/update-foreign-id", "jsonrpc/id-missing"],
    ("chatty", MODERN_STDIO): ["subscription/flood-of-one"],
    ("crlf", MODERN): ["resource/text-with-line-ends"],
    ("exits-late", MODERN): ["sse/crlf", "http/error-500"],
    ("pings", LEGACY): ["subscription/long-silence", "jsonrpc/ping"],
    ("string-ids", LEGACY): ["jsonrpc/ping-with-pending-id", "jsonrpc/id-retyped"],
    ("strict", MODERN): ["sse/comment-holds-message"],
    ("asks-for-progress", LEGACY): ["jsonrpc/progress-before-response"],
    ("reads-every-update", MODERN): ["subscription/flood-of-one", "subscription/update-twice"],
}
PASSED_AS_A_CALLER = {
    ("legacy-only", LEGACY): ["lifecycle/session-gone-at-request"],
    ("buffers", LEGACY): ["http/error-500", "sse/character-split"],
    ("prints-late", MODERN): ["sse/crlf", "http/stream-ends-unanswered"],
    ("slow", MODERN): ["tools/pages", "sse/byte-by-byte"],
    ("chatty", MODERN_STDIO): ["jsonrpc/id-missing", "stdio/stderr-holds-message"],
    ("crlf", MODERN): ["http/json-is-utf-8"],
    ("exits-late", LEGACY): ["sse/crlf"],
    ("string-ids", LEGACY): ["jsonrpc/id-retyped"],
    ("strict", MODERN): ["sse/comment-holds-message"],
    ("opens-stream", LEGACY): ["sse/comments", "http/error-500"],
}
EXPECTED = {
    Trial(f"--habit {habit}", case, place, workload): "pass"
    for workload, passed in (("subscribe", PASSED), ("tools", PASSED_AS_A_CALLER))
    for (habit, place), cases in passed.items()
    for case in cases
} | {
    Trial("--habit reads-first-only", "subscription/ack-late", MODERN_STDIO): "inconclusive",
    # To stop where a client can go on breaks no rule, but it is no pass.
    Trial("--habit gives-up", "subscription/ends-with-result"): "tolerated",
    Trial("--habit gives-up", "subscription/stream-resets"): "tolerated",
    Trial("--habit gives-up", "subscription/retry-is-honoured", LEGACY): "tolerated",
    Trial("--habit strict", "jsonrpc/truncated"): "tolerated",
    Trial("--habit strict", "jsonrpc/truncated", workload="tools"): "tolerated",
    Trial("--habit strict", "jsonrpc/deep-nesting"): "tolerated",
    Trial("--habit never-gives-up", "lifecycle/no-common-version"): "inconclusive",
    Trial("--habit legacy-only", "lifecycle/probe-gets-plain-400", LEGACY): "inconclusive",
}
TRIALS = list(EXPECTED)


@pytest.mark.parametrize("trial", EXPECTED, ids=str)
def test_an_odd_client_is_not_accused(traces, trial):
    verdict = verdict_of(traces[trial])
    assert verdict.grade == EXPECTED[trial], verdict
    assert findings(traces[trial]) == []


def test_every_habit_is_tried():
    tried = {trial.switches.removeprefix("--habit ") for trial in EXPECTED}
    assert tried | {"starved", "tries-first", *HABIT_NEEDED} == set(HABITS)


def test_no_amount_of_logging_pushes_the_evidence_out(traces):
    records = traces[Trial("--habit chatty", "subscription/flood-of-one", MODERN_STDIO)]
    recorded = sum(record.kind == "output" for record in records)
    [left_out] = [it for it in records if it.fields.get("event") == "trial/unrecorded"]
    assert recorded < 600
    assert recorded + left_out.fields["lines"] > 3 * 2000


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="needs Linux")
async def test_time_without_a_core_does_not_count():
    subject = replace(
        Trial("--habit starved", "").subject, habits=FollowerHabits(prints_at_once=True)
    )
    async with open_runner(deadline=1.2, jobs=1) as runner:
        records = await runner.run(subject, CASES["sse/crlf"])
    update, read = (it.time for it in records if it.kind == "fault")
    assert read - update > 1.2
    assert verdict_of(records).grade == "pass"
