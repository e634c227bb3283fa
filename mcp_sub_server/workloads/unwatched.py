"""A run with a case whose clients we did not start, so that only the wire is known.

The default run starts over for each new client, and each gets a verdict of its own. The wire does
not say who is new: a client that was started again sends the same handshake as one that recovers.
So a request is taken to be a new client's only when no stream is open, and

- it is a handshake, and the last client was served all that there is; or
- it is a handshake, the last client's connections have closed, and either that client has been
  silent for a while or the case gave it no cause to connect again; or
- it is a modern request, which needs no handshake, and the last client was served all that there
  is, has closed its connections, and has been silent for a while.
"""

import time
from collections.abc import Iterator, Sequence

from aiohttp.web import RequestHandler

from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.grading.verdict import Verdict
from mcp_sub_server.protocol import era, jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import member
from mcp_sub_server.protocol.transports import HTTP_SSE
from mcp_sub_server.rules.clients import HANDSHAKES, events
from mcp_sub_server.server.store.base import DEFAULT_RUN
from mcp_sub_server.server.transports.exchange import Exchange
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.base import Workload
from mcp_sub_server.workloads.catalogue import judge_of

SILENT_SECONDS = 1.0

_FOR_THE_FULL_VERDICT = "For the full verdict, use `fuzz` or mcp_sub_server.testing.Fuzzer"


class NewClients:
    def __init__(self) -> None:
        # Those of the present client.
        self._connections: set[RequestHandler] = set()

    async def start_over_for(self, exchange: Exchange) -> None:
        """Call this before the request is recorded, so that it follows the reset in the trace."""
        if exchange.run.id != DEFAULT_RUN:  # a test resets the runs that it made
            return
        self._connections = {each for each in self._connections if each.transport}
        if await self._is_from_a_new_client(exchange):
            self._connections.clear()
            await exchange.run.reset()
        self._connections.add(exchange.request.protocol)

    async def _is_from_a_new_client(self, exchange: Exchange) -> bool:
        run, workload = exchange.run, exchange.run.scenario
        if not isinstance(workload, Workload) or workload.setup.deadline or run.streams:
            return False
        try:
            message = jsonrpc.parse(exchange.body)
        except ProtocolError:
            message = None
        opens_session = exchange.transport == HTTP_SSE and exchange.verb == "GET"
        is_handshake = opens_session or member(message, "method") in HANDSHAKES
        has_left = not self._connections
        if not is_handshake and not (has_left and era.has_modern_meta(message)):
            return False
        last = Evidence(await run.store.records())
        if not last.first("request"):
            return False
        heard = max(record.time for record in last.of_kind("request") + last.of_kind("close"))
        is_silent = time.time() - heard >= SILENT_SECONDS
        if workload.has_served_all(last):
            return is_handshake or is_silent
        if not is_handshake or not has_left:
            return False
        if is_silent or not last.faults or not workload.case.must_get_through:
            return is_silent
        # To fall back from one handshake to another is part of starting.
        return any(sent.message.get("method") not in HANDSHAKES for sent in last.messages)


def verdict_on(records: Sequence[Record]) -> Verdict:
    """The verdict on the newest client."""
    judge = judge_of(records)
    verdict = judge.verdict()
    if judge.is_watched or not judge.faults:
        return verdict
    return verdict._replace(reason=f"{verdict.reason}. {_FOR_THE_FULL_VERDICT}")


def earlier_clients(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    """The records from each reset to the next, where a client came. The newest first."""
    resets = {reset.n for reset in events(records, "run/reset")}
    ends = [at for at, record in enumerate(records) if record.n in resets]
    for start, end in reversed(list(zip([-1, *ends], ends, strict=False))):
        own = records[start + 1 : end]
        if last := max((r.n for r in own if r.kind in ("request", "in")), default=0):
            # A stream that a reset ends can begin the next trial before the reset is recorded.
            trials = events(records[:end], "trial")
            fault = next((record.n for record in own if record.kind == "fault"), None)
            trial = [each for each in trials if each.n < (fault or last)][-1:]
            yield [*trial, *(record for record in own if record.fields.get("event") != "trial")]
