"""What is said of a seeded defect: its grade, its outcome and its reason."""

import re

import pytest

from tests.grading.trials import (
    BATCHES,
    LEGACY,
    LEGACY_STDIO,
    MODERN,
    MODERN_STDIO,
    OLDEST,
    Trial,
    verdict_of,
)

LOST_UPDATE = "fail hung: lost a legal message: nothing within 5 s of the update"
GARBLED = "fail garbled: printed a text that differs"
HUNG_IDLE = "fragile hung: nothing within 5 s of the update"
ACTED = "tolerated acted: acted on the illegal message"
ENDED = "though that HTTP response had ended; its own timeout may yet end the wait"
REAL = "Right or wrong, real servers do this, so a client has to work with it"

# The defect, the case, where it runs, and the start of what is said.
# fmt: off
OF_A_FOLLOWER = [
    ("lf-only", "sse/crlf", MODERN, LOST_UPDATE),
    ("lf-only --habit buffers", "sse/crlf", MODERN, LOST_UPDATE),
    ("no-batches", "jsonrpc/batch-of-notifications", BATCHES, LOST_UPDATE),
    # Its last opening read would bring the new text, if the update did not wait for that read.
    ("exact-uri --habit reads-first --habit slow", "subscription/sub-resource", MODERN, LOST_UPDATE),
    ("keeps-bom", "sse/bom-opens-response", MODERN, r"fail gave up: gave up after the response to its read, which was legal: reported an error \(error: the stream ended\)"),
    ("decodes-each-read", "sse/character-split", MODERN, GARBLED),
    ("needs-whole-events", "sse/byte-by-byte", MODERN, "fail lost a message: dropped the stream that carried a legal message"),
    ("first-item-only", "resource/several-contents", MODERN, "fail hung: lost a legal message"),
    ("first-item-only --habit buffers", "resource/several-contents", MODERN, "fail lost a message: lost the response to its read"),
    ("crashes-on-unknown-member", "jsonrpc/unknown-members", MODERN, "fail crashed: lost a legal message: crashed with exit code 1 .*TypeError: .*somethingNew"),
    ("assumes-object", "jsonrpc/not-an-object", LEGACY_STDIO, "fragile crashed: crashed with exit code 1 .*AttributeError"),
    ("dispatches-unfinished", "sse/unfinished-at-end", MODERN, r"fail acted: passed on the text of the message under test, which a client must discard \(sse.fields\)"),
    ("ignores-result-type", "lifecycle/result-type-unknown", MODERN, r"fail acted: passed on the text of the message under test, which a client must discard \(c.result-type\)"),
    ("ignores-tag", "subscription/update-foreign-id", MODERN, ACTED),
    ("ignores-tag", "subscription/update-foreign-id", MODERN_STDIO, ACTED),
    ("ignores-stream-end", "http/stream-ends-unanswered", MODERN, f"fragile hung: nothing within 5 s of the response to its read, {ENDED}"),
    ("leaves-read-pending", "http/stream-ends-unanswered", MODERN, "inconclusive unknown: went on at the next update, but its read ended in neither"),
    ("ignores-listen-result", "subscription/ends-with-result", MODERN_STDIO, HUNG_IDLE),
    ("refuses-ping", "jsonrpc/ping", LEGACY, "fail broke a rule: broke c.ping: the ping with id 9001 was answered with an error"),
    ("falsy-id", "jsonrpc/ping-with-falsy-id", OLDEST, r"fail broke a rule: did not answer the ping with id 0 within 3 s \(c.ping\)"),
    ("answers-notifications", "jsonrpc/unknown-notification", LEGACY_STDIO, "fail broke a rule: broke rpc.reply"),
    ("keeps-dead-session", "lifecycle/session-gone-at-request", LEGACY, "fail broke a rule: broke c.reinit-404"),
    ("ignores-retry", "subscription/retry-is-honoured", LEGACY, "fail broke a rule: broke c.retry"),
    ("trims-cursor", "resource/cursor-is-opaque", LEGACY, "fail broke a rule: broke c.cursor"),
    ("falsy-cursor", "resource/cursor-is-empty", MODERN, "fail gave up: did not ask for the .*page"),
    ("retries-greeting-at-once", "lifecycle/greeting-refused", LEGACY_STDIO, "fragile stormed: stormed: the same (server/discover|initialize)"),
    ("caches-despite-update", "resource/fresh-for-an-hour", MODERN, r"tolerated hung: .*\(c.cache-stale\)"),
    ("prints-in-latin-1", "http/json-is-utf-8", MODERN, "inconclusive unknown: printed the text, but not as a line of JSON in UTF-8"),
    ("caps-at-1-mib", "resource/text-of-2-mib", MODERN, "tolerated gave up: gave up .*over the limit of 1 MiB"),
    ("leaves-on-unknown-id", "jsonrpc/id-never-issued", MODERN, "tolerated gave up"),
]
OF_A_CALLER = [
    ("keeps-bom", "sse/bom-opens-response", LEGACY, "fail lost a message: lost the response to its call: the text was never shown"),
    ("exact-media-type", "http/events-with-charset", LEGACY, "fail gave up: gave up after the initialize result, which was legal"),
    ("offers-gzip-only", "http/gzip", LEGACY, "fail lost a message: lost a legal response: the call with the fault failed"),
    ("decodes-each-read", "sse/character-split", LEGACY, GARBLED),
    ("loose-ids", "jsonrpc/id-retyped", LEGACY, ACTED),
    ("ignores-stream-end", "http/stream-ends-unanswered", LEGACY, f"fragile hung: nothing within 5 s of the response to its call, {ENDED}"),
    ("keeps-dead-session", "lifecycle/session-gone-at-request", LEGACY, "fail .*c.reinit-404"),
    ("ignores-input-required", "tools/input-state-alone", MODERN, "fail acted: declared elicitation, and then did not call again with the requestState"),
    ("refuses-input-required", "tools/input-form", MODERN, "fail .*declared elicitation"),
    ("mirrors-numbers", "tools/header-on-a-number", MODERN, "fail acted: listed the tool under test"),
    ("output-type-is-a-string", "tools/structured-is-false", MODERN, "fail gave up: gave up after the list, which was legal"),
    ("probe-needs-a-body", "lifecycle/probe-gets-empty-200", LEGACY, "tolerated gave up"),
    ("never-restarts-after-probe", "lifecycle/probe-ends-server", LEGACY_STDIO, f"fragile gave up: .*{REAL}: rust-sdk 0.8.5, rust-sdk 1.8.0$"),
    ("falls-back-only-on-400", "servers/probe-gets-500", LEGACY, rf"fragile gave up: .*{REAL}: java-sdk 0.17.2 \(stateless\)$"),
    ("expiry-is-only-404", "servers/restart-gives-401", LEGACY, f"fragile session lost: .*{REAL}: rust-sdk 0.8.5$"),
    ("needs-every-list --habit lists-everything", "servers/prompt-list-fails", MODERN, "fragile gave up"),
]
OF_ONE_CALL = [
    ("keeps-bom", "sse/bom-opens-response", LEGACY, "fail gave up: gave up after the response to its call, which was legal"),
    ("decodes-each-read", "sse/character-split", LEGACY, GARBLED),
    ("loose-ids", "jsonrpc/id-retyped", LEGACY, ACTED),
    ("ignores-stream-end", "http/stream-ends-unanswered", MODERN, "fragile hung"),
    # Any exit code may be such a program's way to report an error.
    ("assumes-object", "jsonrpc/not-an-object", LEGACY_STDIO, "tolerated gave up"),
]
# fmt: on

EXPECTED = {
    Trial(f"--defect {defect}", case, place, workload): said
    for workload, rows in (
        ("subscribe", OF_A_FOLLOWER),
        ("tools", OF_A_CALLER),
        ("call", OF_ONE_CALL),
    )
    for defect, case, place, said in rows
}
TRIALS = list(EXPECTED)


@pytest.mark.parametrize("trial", EXPECTED, ids=str)
def test_what_is_said_of_a_defect(traces, trial):
    verdict = verdict_of(traces[trial])
    said = f"{verdict.grade} {verdict.outcome}: {verdict.reason}"
    assert re.match(EXPECTED[trial], said), said
