"""Each seeded defect is caught by the case meant for it, which the sound follower passes."""

import re

import pytest

from mcp_sub_server.analysis.findings import findings
from mcp_sub_server.faults.catalogue import CASES
from tests.analysis.verdicts.trials import (
    BATCHES,
    LEGACY,
    LEGACY_STDIO,
    MODERN,
    MODERN_STDIO,
    OLDEST,
    Trial,
    verdict_of,
)
from tests.followers.plain_follower.switches import DEFECTS

LOST_UPDATE = "lost the update: nothing within 5 s, yet it acted on the plain update"
LOST_ANSWER = "lost the answer to its read"
GARBLED = "printed a text that differs"
REFUSED_ANSWER = "refused the answer to its read, which was legal"
HUNG_IN_READ = "nothing within 5 s of the answer to its read"
HUNG_IDLE = "nothing within 5 s of the update"
ACTED = "acted on the illegal frame"

# The defect, the case, where it runs, and the grade and the start of the reason.
# fmt: off
CAUGHT = [
    ("lf-only", "sse/crlf", MODERN, "fail", LOST_UPDATE),
    ("keeps-bom", "sse/bom-opens-response", MODERN, "fail", REFUSED_ANSWER),
    ("splits-at-unicode-separators", "sse/unicode-line-separators", OLDEST, "fail", REFUSED_ANSWER),
    ("decodes-each-read", "sse/character-split", MODERN, "fail", GARBLED),
    ("parses-each-data-line", "sse/multi-line-data", LEGACY, "fail", LOST_UPDATE),
    ("needs-space", "sse/no-space", OLDEST, "fail", LOST_UPDATE),
    ("needs-event-name", "sse/no-event-name", MODERN, "fail", LOST_UPDATE),
    ("rejects-comments", "sse/comments", MODERN, "fail", "refused the update.*invalid response"),
    ("parses-priming", "sse/empty-data", MODERN, "fragile", "crashed with exit code 1 after the update"),
    ("needs-whole-events", "sse/byte-by-byte", MODERN, "fail", "dropped the stream that carried a legal message"),
    ("dispatches-unfinished", "sse/unfinished-at-end", MODERN, "tolerated", ACTED),

    ("exact-media-type", "http/events-with-charset", MODERN, "fail", "refused the greeting"),
    ("events-only", "http/json-replies", LEGACY, "fail", "refused the greeting"),
    ("offers-gzip-only", "http/gzip", MODERN, "fail", REFUSED_ANSWER),
    ("json-as-latin-1", "http/json-is-utf-8", MODERN, "fail", GARBLED),
    ("parses-empty-202", "http/empty-202-labelled-json", LEGACY, "fragile", "crashed .* notifications/initialized .*JSONDecodeError"),
    ("swallows-http-errors", "http/error-500", MODERN, "fragile", HUNG_IN_READ),
    ("ignores-stream-end", "http/stream-ends-unanswered", MODERN, "fragile", HUNG_IN_READ),
    ("leaves-read-pending", "http/stream-ends-unanswered", MODERN, "inconclusive", "went on at the next update, but its read ended in neither"),
    ("waits-for-get", "http/get-head-withheld", LEGACY, "fragile", "nothing within 5 s of the opening of the stream"),

    ("crashes-on-unknown-member", "jsonrpc/unknown-members", MODERN, "fragile", "crashed with exit code 1 .*unexpected keyword argument 'somethingNew'"),
    ("hangs-on-bad-json", "jsonrpc/truncated", MODERN, "fragile", HUNG_IDLE),
    ("assumes-object", "jsonrpc/not-an-object", LEGACY_STDIO, "fragile", "crashed with exit code 1 .*AttributeError"),
    ("first-frame-is-response", "jsonrpc/log-before-response", LEGACY, "fail", REFUSED_ANSWER),
    ("refuses-ping", "jsonrpc/ping", LEGACY, "fail", r"answered the ping with id 9001 with an error \(c.ping\)"),
    ("falsy-id", "jsonrpc/ping-with-falsy-id", OLDEST, "fail", r"did not answer the ping with id 0 within 3 s \(c.ping\)"),
    ("answers-notifications", "jsonrpc/unknown-notification", LEGACY_STDIO, "fail", r"replied to a notification \(rpc.reply\)"),
    ("loose-ids", "jsonrpc/id-retyped", MODERN, "tolerated", ACTED),
    ("no-batches", "jsonrpc/batch-of-notifications", BATCHES, "fail", LOST_UPDATE),

    ("closed-capabilities", "lifecycle/unknown-capabilities", MODERN, "fail", "refused the greeting.*teleport"),
    ("falls-back-on-one-code", "lifecycle/probe-gets-invalid-params", LEGACY_STDIO, "fail", "refused the answer to its probe"),
    ("keeps-dead-session", "lifecycle/session-gone-at-request", LEGACY, "fail", r"sent initialize with the id of the session that had ended \(c.reinit-404\)"),
    ("ignores-result-type", "lifecycle/result-type-unknown", MODERN, "fail", r"acted on what it must ignore \(c.result-type\)"),
    ("retries-greeting-at-once", "lifecycle/greeting-refused", LEGACY_STDIO, "fragile", "stormed: the same (server/discover|initialize)"),

    ("exact-uri", "subscription/sub-resource", MODERN, "fail", LOST_UPDATE),
    ("ignores-tag", "subscription/update-foreign-id", MODERN, "tolerated", ACTED),
    ("ignores-listen-result", "subscription/ends-with-result", MODERN_STDIO, "fragile", HUNG_IDLE),
    ("reconnects-at-once", "subscription/repeated-results", MODERN_STDIO, "fragile", "stormed: the same "),
    ("no-read-after-gap", "subscription/change-during-gap", MODERN, "fragile", HUNG_IDLE),
    ("no-subscribe-after-expiry", "subscription/session-expires", LEGACY, "fragile", HUNG_IDLE),
    ("ignores-retry", "subscription/retry-is-honoured", LEGACY, "fail", r"reconnected after .* s, but retry said 1.2 s \(c.retry\)"),
    ("clears-updates-after-read", "subscription/update-during-read", MODERN, "fail", "lost the answer to its first read"),

    ("first-page-only", "resource/pages", MODERN, "fail", "refused the list"),
    ("falsy-cursor", "resource/cursor-is-empty", MODERN, "fail", "refused the list"),
    ("trims-cursor", "resource/cursor-is-opaque", LEGACY, "fail", r"sent the cursor .* never given \(c.cursor\)"),
    ("pages-for-ever", "resource/cursor-repeats", MODERN_STDIO, "fragile", "stormed: the same resources/list|nothing within 5 s but the same"),
    ("first-item-only", "resource/several-contents", MODERN, "fail", LOST_ANSWER),
    ("assumes-text", "resource/blob-beside-text", MODERN, "fragile", "crashed with exit code 1 .*KeyError"),
    ("normalizes-line-ends", "resource/text-with-line-ends", MODERN, "fail", GARBLED),
    ("caches-despite-update", "resource/fresh-for-an-hour", MODERN, "fragile", "nothing within 5 s of the answer to its first read"),
    ("prints-in-latin-1", "http/json-is-utf-8", MODERN, "inconclusive", "printed the text, but not as a line of JSON in UTF-8"),
    ("caps-at-1-mib", "resource/text-of-2-mib", MODERN, "tolerated", "gave up .*over the limit of 1 MiB"),

    ("never-reads-stderr", "stdio/stderr-flood", MODERN_STDIO, "fragile", HUNG_IN_READ),
    ("merges-stderr", "stdio/stderr-holds-message", LEGACY_STDIO, "fail", r"acted on what it must ignore \(stdio.stderr\)"),
    ("read-is-a-line", "stdio/byte-by-byte", MODERN_STDIO, "fail", LOST_UPDATE),
    ("ignores-exit", "stdio/exits-while-idle", LEGACY_STDIO, "fragile", HUNG_IDLE),
    ("crashes-on-stray-line", "stdio/banner", MODERN_STDIO, "fragile", "crashed with exit code 1 after the greeting"),
]
# A client that prints only as it exits shows less, and yet it is caught.
CAUGHT_THOUGH_IT_BUFFERS = [
    ("lf-only", "sse/crlf", MODERN, "fail", LOST_UPDATE),
    ("first-item-only", "resource/several-contents", MODERN, "fail", LOST_ANSWER),
]
# fmt: on

EXPECTED = {
    Trial(f"--defect {defect}{habit}", case, place): (grade, reason)
    for habit, rows in (("", CAUGHT), (" --habit buffers", CAUGHT_THOUGH_IT_BUFFERS))
    for defect, case, place, grade, reason in rows
}
# Its last opening read would bring the new text, if the story did not wait for that read.
EXPECTED[
    Trial("--defect exact-uri --habit reads-first --habit slow", "subscription/sub-resource")
] = ("fail", LOST_UPDATE)
SOUND = list(dict.fromkeys(trial._replace(switches="") for trial in EXPECTED))
# With no end to the list, a clean error is the best that a client can do.
AT_BEST = {"resource/cursor-repeats": "tolerated"}
TRIALS = [*EXPECTED, *SOUND]


@pytest.mark.parametrize("trial", EXPECTED, ids=str)
def test_a_defect_is_caught(traces, trial):
    verdict, (grade, reason) = verdict_of(traces[trial]), EXPECTED[trial]
    assert verdict.grade == grade, verdict
    assert re.match(reason, verdict.reason), verdict


@pytest.mark.parametrize("trial", SOUND, ids=str)
def test_the_follower_without_it_passes(traces, trial):
    verdict = verdict_of(traces[trial])
    assert verdict.grade == AT_BEST.get(trial.case, "pass"), verdict
    assert findings(traces[trial]) == []


def test_every_defect_is_tried_and_every_group_has_accusations():
    assert [row[0] for row in CAUGHT] == list(DEFECTS)
    accused = {CASES[case].group for _, case, _, grade, _ in CAUGHT if grade in ("fail", "fragile")}
    assert accused == {case.group for case in CASES.values()}
