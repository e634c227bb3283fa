"""Verdicts on a client that nobody watches: `serve --case`, and the control API."""

import re
import subprocess
import time

import pytest

from mcp_sub_server.testing import ControlError, RunControl
from mcp_sub_server.trace import records
from tests.grading.trials import PLAIN, judge
from tests.support.redis_server import RedisServer
from tests.support.server import server_process

AS_FAR = "and went on to the final text, as far as the wire shows"
CANNOT_SHOW = "went on to the final text, but the wire cannot show what it made of the answer"
LEGACY = ["2025-11-25"]


def start(url, switches=""):
    command = [*PLAIN, *switches.split(), url]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def follow(url, switches=""):
    with start(url, switches) as client:
        try:
            return client.wait(60)
        finally:
            client.kill()


def said(run):
    verdict = run.verdict()
    return f"{verdict['verdict']}: {verdict['reason'].partition('. For the full')[0]}"


# The case, the follower's switches, the run's revisions, its endpoint, and what is said.
ROWS = [
    ("sse/crlf", "", None, "url", f"inconclusive: {CANNOT_SHOW}"),
    ("sse/answer-in-post-body", "--defect takes-post-body", None, "sse_url", "inconclusive: went"),
    ("jsonrpc/truncated", "", LEGACY, "url", f"inconclusive: {CANNOT_SHOW}"),
    ("sse/endpoint-relative", "", None, "sse_url", f"pass: coped, {AS_FAR}"),
    ("http/stream-ends-unanswered", "", None, "url", f"pass: recovered, {AS_FAR}"),
    ("subscription/update-foreign-id", "--defect ignores-tag", None, "url", "tolerated: acted on"),
    ("jsonrpc/ping", "--defect refuses-ping", LEGACY, "url", "fail: broke c.ping"),
    ("resource/pages", "--defect first-page-only", None, "url", "inconclusive: has not read"),
    ("lifecycle/greeting-refused", "", None, "url", "inconclusive: has not read"),
    # Only its output would show that it garbled the text, or that its read never ended.
    ("http/json-is-utf-8", "--defect json-as-latin-1", None, "url", f"inconclusive: {CANNOT_SHOW}"),
    ("http/drop-after-head", "--defect leaves-read-pending", None, "url", "inconclusive: went on"),
    (
        "jsonrpc/ping",
        "",
        None,
        "url",
        "inconclusive: the fault was never reached: the client spoke",
    ),
    (
        "sse/endpoint-relative",
        "",
        LEGACY,
        "url",
        "inconclusive: the fault was never reached: the case is for",
    ),
]


@pytest.fixture(scope="module")
def finished_runs(mcp_server):
    runs, clients = [], []
    try:
        for case, switches, revisions, endpoint, _ in ROWS:
            runs.append(mcp_server.create_run(revisions=revisions, case=case))
            clients.append(start(getattr(runs[-1], endpoint), switches))
        for client in clients:
            client.wait(60)
        yield runs
    finally:
        for run, client in zip(runs, clients, strict=False):
            client.kill()
            run.delete()


@pytest.mark.parametrize("row", range(len(ROWS)), ids=[row[0] for row in ROWS])
def test_the_api_says_what_the_wire_shows_and_no_more(finished_runs, row):
    assert said(finished_runs[row]).startswith(ROWS[row][-1])


def test_a_storm_shows_on_the_wire(new_run):
    run = new_run(case="lifecycle/greeting-refused")
    with start(run.url, "--defect retries-greeting-at-once") as client:
        try:
            # To ask for the verdict meanwhile would slow the server, and so the storm.
            due = time.monotonic() + 60
            while not run.trace(after=500):
                assert time.monotonic() < due
                time.sleep(0.02)
        finally:
            client.kill()
    assert said(run).startswith("fragile: stormed")


def test_a_reset_starts_the_case_again(new_run):
    run = new_run(case="subscription/update-foreign-id")
    assert said(run) == "inconclusive: the fault was never reached"
    assert follow(run.url, "--defect ignores-tag") == 0
    assert said(run).startswith("tolerated")
    run.reset()
    assert said(run) == "inconclusive: the fault was never reached"
    assert follow(run.url) == 0
    assert said(run) == f"pass: survived, {AS_FAR}"


def test_a_run_without_a_case_has_no_verdict(review):
    with pytest.raises(ControlError, match="has no case") as refusal:
        review.verdict()
    assert refusal.value.status == 409


def test_serve_gives_one_verdict_in_its_api_its_summary_and_its_trace(tmp_path):
    path, case = tmp_path / "trace.jsonl", "subscription/update-foreign-id"
    with server_process("--case", case, "--trace", path) as server:
        assert follow(server.url, "--defect ignores-tag") == 0
        live = server.control.default.verdict()
        server.process.terminate()
        summary = server.wait_for_line("[verdict]")
        server.process.wait(30)
    saved = judge(records.load(path.read_text("utf-8"))["default"])
    assert saved.grade == "tolerated"
    assert (live["verdict"], tuple(live["records"])) == (saved.grade, saved.records)
    assert live["reason"].startswith(f"{saved.reason}. For the full verdict, use `fuzz`")
    assert summary.endswith(f"case={case} tolerated: {live['reason']}")


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_each_new_client_of_serve_meets_the_fault(revision):
    options = "--workload", "tools", "--case", "sse/bom-opens-response", "--revision", revision
    with server_process(*options) as server:
        command = [*PLAIN, "--workload", "tools", "--defect", "keeps-bom", server.url]
        for _ in range(2):
            printed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
            assert re.findall(r"status: (\w+)", printed) == ["pending", "reviewed"]  # one is lost
        server.process.terminate()
        for _ in range(2):
            assert "went on calling" in server.wait_for_line("[verdict]")


def test_serve_does_not_start_over_for_a_client_that_recovers():
    case = "lifecycle/session-gone-at-request"
    with server_process("--case", case, "--revision", "2025-11-25") as server:
        assert follow(server.url) == 0
        events = [record.get("event") for record in server.control.default.trace()]
        assert (events.count("initialize"), events.count("run/reset")) == (2, 0)


def test_serve_applies_each_of_two_joined_cases():
    with server_process("--case", "sse/crlf+sse/comments") as server:
        assert follow(server.url) == 0
        assert server.control.default.unreached() == []
        sent = [each for each in server.control.default.trace() if each["kind"] == "out"]
        events = [each["text"] for each in sent if "status: running" in each.get("text", "")]
        assert any(re.search(r"^:.*\r$", event, re.M) for event in events)


def test_a_fault_fires_once_across_two_replicas(tmp_path):
    with (
        RedisServer(tmp_path) as redis,
        server_process("--redis", redis.url) as one,
        server_process("--redis", redis.url) as other,
    ):
        here = one.control.create_run(case="subscription/closes-before-ack")
        there = RunControl(other.control, here.id, f"{other.origin}/r/{here.id}/mcp")
        # One who gives up at every ending meets it on the first replica, and not on the second.
        assert follow(here.url, "--habit gives-up") == 3
        assert follow(there.url, "--habit gives-up") == 0
        trace = there.trace()
        assert sum(record["kind"] == "fault" for record in trace) == 1
        assert sum(record.get("event") == "trial" for record in trace) == 1
        assert said(here) == said(there) == f"pass: recovered, {AS_FAR}"
