"""The engine that a run keeps: fed each record once, off the request's path, and within a bound."""

import asyncio

import pytest

from mcp_sub_server.protocol.jsonrpc import request
from mcp_sub_server.rules.engine import Engine, findings, findings_in
from mcp_sub_server.server import live_check
from mcp_sub_server.server.live_check import MAX_FINDINGS_OF_A_RECORD, LiveCheck
from mcp_sub_server.server.store import base
from mcp_sub_server.server.store.memory import TraceBuffer
from mcp_sub_server.trace import records
from mcp_sub_server.trace.recorder import Recorder
from tests.rules.frames import handshake
from tests.rules.traces import text
from tests.support.wire import NEWEST_LEGACY, connect

HELLO, WELCOME, INITIALIZED = handshake("2025-03-26")


class Pipe:
    """A trace of one stdio session, with a sink that keeps the findings."""

    def __init__(self):
        self.store, self.logged = TraceBuffer("run"), asyncio.Queue()
        self.recorder = Recorder(self.store, [self._log])
        self.check = LiveCheck(self.store, self.recorder, ["client"])
        self.send(HELLO)
        self.recorder.record("out", 1, {"step": "frame"}, text(WELCOME) + b"\n")
        self.send(INITIALIZED)

    def _log(self, _, record):
        if record.kind == "finding":
            self.logged.put_nowait(record)

    def send(self, *messages):
        for message in messages:
            self.recorder.record("in", 1, {}, text(message) + b"\n")


@pytest.fixture
def fed(monkeypatch):
    """The number of each record that any engine is fed."""
    numbers, feed = [], Engine.feed
    monkeypatch.setattr(Engine, "feed", lambda self, new: numbers.append(new.n) or feed(self, new))
    return numbers


def test_nothing_is_checked_until_someone_asks_and_then_each_record_once(review, mcp_server, fed):
    client = connect(review, NEWEST_LEGACY)
    assert "result" in client.exchange(client.request("ping", id=1))
    assert fed == []
    for _ in range(2):
        assert [finding["rule"] for finding in review.findings()] == ["c.id"]
        mcp_server.request("GET", f"/viewer/api/runs/{review.id}/feed")
    trace = review.trace()
    assert fed == [record["n"] for record in trace]
    assert [record["rule"] for record in trace if record["kind"] == "finding"] == ["c.id"]


async def test_a_finding_reaches_the_log_unasked():
    pipe = Pipe()
    pipe.send(request(0, "ping"))
    pipe.check.check_soon(1)
    finding = await asyncio.wait_for(pipe.logged.get(), 30)
    assert (finding.fields["rule"], finding.fields["record"]) == ("c.id", 4)


async def test_a_replica_logs_only_the_findings_of_its_own_wires():
    pipe = Pipe()
    pipe.send(request(0, "ping"))
    other = LiveCheck(pipe.store, pipe.recorder, ["client"], sinks=[print])
    assert len(await other.findings()) == 1
    assert pipe.logged.empty()


async def test_one_batch_cannot_flood_the_log():
    pipe = Pipe()
    pipe.send([request(0, "ping")] * 100)
    assert len(await pipe.check.findings()) == 100
    assert pipe.logged.qsize() == MAX_FINDINGS_OF_A_RECORD


async def test_an_endless_trace_gives_the_findings_of_its_saved_copy(monkeypatch):
    for module in (base, live_check):
        monkeypatch.setattr(module, "MAX_TRACE_RECORDS", 20)
    pipe = Pipe()
    for number in range(1, 40):
        pipe.send(request(number, "ping"), request(number, "ping"), request(-number, 5))
        await pipe.check.catch_up()
        kept, messages = await pipe.check.read()
        [saved] = records.load(records.dump("run", kept).decode()).values()
        assert findings_in(messages) == findings(saved) != []
    assert len(pipe.check._engine.messages()) <= 3 * 20
    logged = [pipe.logged.get_nowait().fields for _ in range(pipe.logged.qsize())]
    assert len({finding["record"] for finding in logged}) == len(logged)
    assert sum(finding["rule"] == "rpc.schema" for finding in logged) == 39
