"""An audit names each server's one mistake, and finds none where there is none."""
# ruff: noqa: E501

import asyncio
import re
import sys
from pathlib import Path

import pytest
from aiohttp.test_utils import TestServer as AiohttpServer
from yarl import URL

from mcp_sub_server.audit import reports, results, runner, triggers
from mcp_sub_server.audit.runner import AuditSettings, observe
from mcp_sub_server.protocol.revisions import LEGACY, MODERN
from mcp_sub_server.server.store.base import MAX_TRACE_BYTES
from tests.audit.counter import URI, Counter, http_app
from tests.support.counters import counter_command, counter_origin

MUST, MISS, WARNING = "breaks-must", "misses-change", "warning"
STEPS = "capability subscribe update read second-subscriber unsubscribe filter frames".split()  # noqa: SIM905
BUMP = triggers.tool("bump", {})

# fmt: off
# The era, the mistake, the exit code, words of the report, and each step that is found at fault.
OVER_HTTP = [
    (MODERN, "no-resources-capability", 1, "that capability is not declared", {"capability": MUST}),
    (LEGACY, "undeclared", 1, "resources.subscribe is not declared", {"capability": MISS}),
    (LEGACY, "refuses", 1, "not subscribed: the server answered with error -32601", {"subscribe": MISS}),
    (MODERN, "offers-none", 1, "not subscribed", {"capability": MISS, "subscribe": MISS}),
    (MODERN, "no-ack", 1, "listen.ack-first", {"subscribe": MUST}),
    (MODERN, "empty-ack", 1, "the acknowledgment leaves the URI out", {"subscribe": MISS}),
    (MODERN, "id-as-text", 1, 'got "2"', {"subscribe": MUST, "update": MUST, "second-subscriber": MISS}),
    (MODERN, "untagged", 1, "the update has no subscription id", {"update": MUST, "second-subscriber": MISS}),
    (MODERN, "never-notifies", 1, 'from "0" to "1", but no update came', {"update": MISS, "second-subscriber": MISS}),
    (LEGACY, "greets-only", 1, "no update came", {"update": MISS, "second-subscriber": MISS}),
    (LEGACY, "no-get-stream", 1, "offers no notification stream", {"update": MISS, "second-subscriber": MISS}),
    (LEGACY, "wrong-uri", 1, 'names "counter://values", which is not the URI or one below it', {"update": MISS, "second-subscriber": MISS}),
    (MODERN, "notifies-early", 1, 'on its arrival gave "0", and a later read "1"', {"read": MISS}),
    (LEGACY, "tells-the-caller", 1, "a second client could read the change", {"second-subscriber": MISS}),
    (LEGACY, "one-subscriber", 1, "the client that subscribed later got one", {"update": MISS}),
    (LEGACY, "unsubscribes-all", 1, "after the first had left", {"second-subscriber": MISS}),
    (MODERN, "tells-all", 1, "listen.filter", {"filter": MUST}),
    (MODERN, "other-kind", 1, "notifications/prompts/list_changed", {"filter": MUST}),
    (LEGACY, "update-has-id", 1, "$.id", {"frames": MUST}),
    (MODERN, "no-cache-hints", 1, "cache.hints", {"frames": MUST}),
    (MODERN, "first-change-only", 1, "the change before it got one", {"update": MISS, "second-subscriber": MISS}),
    (LEGACY, "greets-late", 1, 'from "1" to "2", but no update came', {"update": MISS, "second-subscriber": MISS}),
    (LEGACY, "drops-the-third", 1, 'from "2" to "3", but no update came', {"update": MISS, "second-subscriber": MISS}),
    (LEGACY, "second-client-once", 1, "a second client could read the change", {"second-subscriber": MISS}),
    (MODERN, "finishes-silently", 1, 'gave "pending", and a later read "done"', {"read": MISS}),
    (LEGACY, "ignores-unsubscribe", 0, "still brought an update", {"unsubscribe": WARNING}),
    (LEGACY, "tells-every-session", 0, "res.updated", {"filter": WARNING}),
    # Allowed, or beyond telling.
    (MODERN, None, 0, "passed in 2026-07-28", {}),
    (LEGACY, None, 0, "a later change brought no update", {}),
    (MODERN, "sub-resource", 0, 'names "counter://value/digits"', {}),
    (MODERN, "notifies-twice", 0, 'the last update gave "3"', {}),
    (MODERN, "throttles", 0, 'the last update gave "3"', {}),
    (LEGACY, "coalesces", 0, "after each of 3 changes", {}),
    (LEGACY, "toggles", 0, "after each of 3 changes", {}),
    (MODERN, "finishes-aloud", 0, 'the last update gave "done"', {}),
    (MODERN, "ends-each-listen", 0, "after each of 3 changes", {}),
    (MODERN, "notices-on-read", 2, "after the audit's own read", {}),
    (MODERN, "changes-once", 2, "changed only once", {}),
    (LEGACY, "state-per-session", 0, "each has its own state", {}),
    (MODERN, "never-changes", 2, "the content never changed", {}),
    (LEGACY, "timestamps", 2, "differs from read to read", {}),
    (MODERN, "rate-limited", 2, "HTTP status 429", {}),
    (LEGACY, "rate-limited", 2, "HTTP status 429", {}),
    (LEGACY, "tool-fails", 2, "the tool 'bump' reported an error", {}),
]
OVER_STDIO = [
    (MODERN, "ignores-unsubscribe", 1, "cancel.stop", {"unsubscribe": MUST}),
    (LEGACY, "notifies-early", 1, "came too early", {"read": MISS}),
    (LEGACY, "prints-a-banner", 1, "Counter ready", {"frames": MUST}),
    (LEGACY, "crashes", 2, "the server exited", {}),
]
# fmt: on


async def audit(server, *eras, timeout=2, settle=0.3):
    settings = AuditSettings(server, URI, BUMP, timeout=timeout, settle=settle)
    return await observe(settings, eras, [])


async def audit_over_http(mistake, *eras):
    counter = Counter(mistake)
    async with AiohttpServer(http_app(counter)) as server:
        observed = await audit(server.make_url("/mcp"), *eras)
    assert set(counter.calls) <= {"bump"}
    return observed


def audit_over_stdio(mistake, era):
    return audit([sys.executable, "-S", str(Path(__file__).with_name("counter.py")), mistake], era)


@pytest.mark.parametrize(
    ("run", "table"), [(audit_over_http, OVER_HTTP), (audit_over_stdio, OVER_STDIO)]
)
async def test_each_mistake_is_named(run, table):
    # Side by side, since each mostly waits.
    audits = await asyncio.gather(*(run(mistake, era) for era, mistake, *_ in table))
    wrong = []
    for (_, mistake, code, words, faults), observed in zip(table, audits, strict=True):
        graded = results.grade(observed)
        text = reports.to_text(graded)
        found = {
            step.name: step.grade for step in graded[0].steps if step.grade in (MUST, MISS, WARNING)
        }
        if (results.exit_code(graded), found) != (code, faults) or words not in text:
            wrong.append(f"--- {mistake}\n{text}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("mistake", "summary"),
    [
        ("legacy-only", "passed in 2025-11-25"),
        ("modern-only-subscriptions", "passed in 2026-07-28"),
    ],
)
async def test_an_era_that_the_server_does_not_offer_is_skipped(mistake, summary):
    graded = results.grade(await audit_over_http(mistake, MODERN, LEGACY))
    assert (results.exit_code(graded), reports.summary(graded)) == (0, summary)


async def test_an_era_whose_handshake_breaks_is_not_skipped():
    table = {
        "server/discover gets 500": "could not test 2026-07-28: the handshake failed: .*500",
        "server/discover gets 429": "could not test 2026-07-28: the handshake failed: .*429",
        "discover-internal-error": "could not test 2026-07-28: the handshake failed: .*-32603",
        "initialize gets 500": "could not test 2025-11-25: the handshake failed: .*500",
    }
    audits = await asyncio.gather(*(audit_over_http(name, MODERN, LEGACY) for name in table))
    for summary, observed in zip(table.values(), audits, strict=True):
        graded = results.grade(observed)
        assert results.exit_code(graded) == 2
        assert re.match(summary, reports.summary(graded))
        assert "<error " in reports.to_junit(graded)


async def test_a_full_trace_keeps_the_handshake_and_claims_no_more_than_it_holds(monkeypatch):
    monkeypatch.setattr(runner, "MAX_TRACE_RECORDS", 30)
    check_passed(await audit_over_http(None, LEGACY), "filter", "frames")


def check_passed(observed, *untested):
    [result] = graded = results.grade(observed)
    expected = {name: "not-tested" if name in untested else "pass" for name in STEPS}
    assert {step.name: step.grade for step in result.steps} == expected, reports.to_text(graded)
    assert results.exit_code(graded) == 0


@pytest.mark.parametrize("sdk", ["python", "typescript"])
async def test_a_correct_server_on_an_official_sdk_passes(sdk):
    quick = {"timeout": 30, "settle": 0.2}

    async def over_http(origin):
        check_passed(await audit(URL(f"{origin}/mcp"), MODERN, **quick), "unsubscribe")
        check_passed(await audit(URL(f"{origin}/mcp"), LEGACY, **quick))
        check_passed(await audit(URL(f"{origin}/sse"), LEGACY[:1], **quick))

    async def over_stdio():
        for era in (MODERN, LEGACY):
            check_passed(await audit(counter_command(sdk), era, **quick), "second-subscriber")

    with counter_origin(sdk) as origin:
        await asyncio.gather(over_http(origin), over_stdio())


async def test_a_large_resource_on_the_python_sdk_passes():
    server = [sys.executable, str(Path(__file__).with_name("sdk_large_counter.py"))]
    [seen] = observed = await audit(server, LEGACY, timeout=30, settle=0.05)
    assert sum(len(record.data) for record in seen.records) > MAX_TRACE_BYTES
    check_passed(observed, "second-subscriber")
