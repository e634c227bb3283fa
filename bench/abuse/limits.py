"""Input at and beyond each limit, sent to a server whose address space is capped."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import orjson

from bench.abuse.subject import Figures, mib, subject, until
from bench.clients import BOARD, Legacy, Modern, repeat
from bench.link import Link, ask, connect, http
from bench.process import MIB

# Only Linux holds a process to this.
MEMORY_CAP = {"RLIMIT_AS": 1024 * MIB} if sys.platform == "linux" else {}

# A name, a request, its HTTP status, and words of its answer.
Case = tuple[str, bytes, int, str]


def _padded(port: int, size: int) -> bytes:
    def read(padding: int) -> bytes:
        return Modern(port).post("resources/read", {"uri": BOARD, "padding": "x" * padding})

    return read(size - len(read(0).partition(b"\r\n\r\n")[2]))


def _with_headers(request: bytes, *lines: str) -> bytes:
    return request.replace(b"\r\n", "".join(f"\r\n{line}" for line in lines).encode() + b"\r\n", 1)


def _nested(depth: int) -> list[object]:
    return [_nested(depth - 1)] if depth > 1 else []


def _cases(port: int, batching: Legacy) -> Iterator[Case]:
    modern, ok = Modern(port), "[ ] design"

    def raw(body: object, headers: object = ()) -> bytes:
        return http(port, "POST", "/mcp", body, headers)

    def read(**more: object) -> bytes:
        return modern.post("resources/read", {"uri": BOARD, **more})

    def pings(count: int) -> bytes:
        batch = [{"jsonrpc": "2.0", "id": f"{count}-{n}", "method": "ping"} for n in range(count)]
        return raw(batch, batching.headers)

    def tool(**arguments: object) -> bytes:
        return modern.post("tools/call", {"name": "add_board", "arguments": arguments})

    def listen_with_id(length: int) -> bytes:
        message = orjson.loads(modern.listen(BOARD).partition(b"\r\n\r\n")[2])
        mirrored = {"MCP-Protocol-Version": modern.revision, "Mcp-Method": message["method"]}
        return raw(message | {"id": "x" * length}, mirrored)

    def put(number: int) -> bytes:
        resource = {"uri": f"test://{number}", "text": "x" * 10**6}
        return http(port, "PUT", "/api/runs/default/resources", resource)

    yield "a body of 1 MiB", _padded(port, MIB), 200, ok
    yield "a byte more", _padded(port, MIB + 1), 413, "too large"
    yield "a body that claims 1 TiB", raw(b"{", {"Content-Length": 2**40}), 413, "too large"
    chunked = raw(None, {"Content-Type": "application/json", "Transfer-Encoding": "chunked"})
    yield "2 MiB in chunks", chunked + b"400\r\n%b\r\n" % (b" " * 1024) * 2048, 413, "too large"
    yield "JSON 64 deep", read(deep=_nested(62)), 200, ok
    yield "65 deep", read(deep=_nested(63)), 400, "too deeply"
    yield "500,000 deep", raw(b"[" * 500_000 + b"]" * 500_000), 400, "too deeply"
    yield "300,000 arrays side by side", read(wide=[[]] * 300_000), 200, ok
    yield "a number of a million digits", raw(b"9" * 10**6), 400, "not JSON"
    yield "a header of 16,000 bytes", _with_headers(read(), "X: " + "x" * 16_000), 200, ok
    yield "of 17,000", _with_headers(read(), "X: " + "x" * 17_000), 400, "bad HTTP"
    yield "100 headers", _with_headers(read(), *["X: x"] * 93), 200, ok
    yield "101", _with_headers(read(), *["X: x"] * 94), 400, "bad HTTP"
    yield "a path of 9,000 bytes", http(port, "GET", "/" + "x" * 9000), 400, "bad HTTP"
    uris = [f"board://{number}" for number in range(10_001)]
    yield "a filter of 10,000 URIs", modern.listen(*uris[1:]), 200, "acknowledged"
    yield "of 10,001", modern.listen(*uris), 429, "the limit is 10000"
    yield "a URI of 8,192", modern.listen("a:" + "/" * 8190), 200, "acknowledged"
    yield "of 8,193", modern.listen("a:" + "/" * 8191), 400, "too long"
    yield "a listen's id of 1,024", listen_with_id(1024), 200, "acknowledged"
    yield "of 1,025", listen_with_id(1025), 400, "too long"
    yield "a batch of 100", pings(100), 200, "100-99"
    yield "of 101", pings(101), 429, "the limit is 100"
    wrong = {"notifications": {"resourceSubscriptions": [0] * 500_000}}
    yield "a filter wrong in 500,000 places", modern.post("subscriptions/listen", wrong), 200, "[0]"
    yield "arguments wrong in 500,000 places", tool(board="b", tasks=[0] * 500_000), 200, "tasks"
    unique = [[number] for number in range(100_000)]
    yield "100,000 items that must be unique", tool(board="b", tasks=unique), 200, "tasks"
    answers = {f"{number}": {"action": number} for number in range(40_000)}
    yield "a union wrong in 40,000 places", read(inputResponses=answers), 200, "inputResponses"
    settings = {"settings": {f"{number}": 0 for number in range(90_000)}}
    yield "90,000 unknown settings", http(port, "POST", "/api/runs", settings), 400, "bad setting"
    for number in range(1, 17):
        yield f"a run's state of {number} MB", put(number), 200, "}"
    yield "of 17 MB", put(17), 413, "limit"


async def _first_answer(port: int, request: bytes) -> tuple[int, bytes]:
    link, chunks = await connect(port), asyncio.Queue[bytes]()
    link.on_chunk = chunks.put_nowait
    try:
        response = await link.request(request)
        body = bytes(response.body)
        while not body.strip().endswith((b"}", b"]")):
            body += await chunks.get()
        return response.status, body
    finally:
        link.close()


async def large_inputs() -> Figures:
    async with subject(**MEMORY_CAP) as server:
        port, before = server.port, await server.at_rest()
        batching = Legacy(port)
        batching.revision = "2025-03-26"
        await batching.begin(link := await connect(port))
        link.close()
        times, peak = {}, 0
        for name, request, status, words in _cases(port, batching):
            began = time.perf_counter()
            got, body = await _first_answer(port, request)
            times[name] = time.perf_counter() - began
            assert got == status and words.encode() in body, (name, got, body[:300])
            peak = max(peak, server.resident_bytes())
        await server.back_to(before)
    slowest = max(times, key=times.__getitem__)
    return {
        "answered as they should be": f"all {len(times)}",
        "slowest": f"{times[slowest] * 1000:.0f} ms, for {slowest}",
        "memory": f"{mib(peak)} at most",
    }


async def full_tables() -> Figures:
    """One more stream, session or run than there is room for."""
    async with subject("--max-streams", 3, "--max-sessions", 3, "--max-runs", 3) as server:
        port = server.port
        links = [await Modern(port).subscribe(BOARD, lambda _: None) for _ in range(3)]
        session, run = Legacy(port).initialize(), http(port, "POST", "/api/runs", {})
        for request in (session, run) * 3:
            assert (await ask(port, request)).status < 300
        for request in (Modern(port).listen(BOARD), session, run):
            response = await ask(port, request)
            assert response.status == 429 and b"the limit is 3" in response.body, response
        await server.check_serves()
        for link in links:
            link.close()
    return {"refused with 429": "a stream, a session and a run"}


async def hoarded_input(clients: int, **changed: float) -> Figures:
    """Each client sends nearly a megabyte that cannot be answered yet, and stays."""
    async with subject(**MEMORY_CAP, **changed) as server:
        port, before = server.port, await server.at_rest()
        modern = Modern(port)
        requests = [
            _padded(port, MIB)[:-1],
            _with_headers(b"POST /mcp HTTP/1.1\r\n", *["X: " + "x" * 16_000] * 60),
            modern.listen(BOARD) + _padded(port, 30_000) * 30,  # pipelined, behind a stream
            modern.post("subscriptions/listen", {"notifications": {}, "padding": "x" * 10**6}),
        ]
        peak = 0

        async def hoard(number: int) -> Link:
            nonlocal peak
            link = await connect(port)
            link.transport.write(requests[number % len(requests)])
            await server.check_serves()
            peak = max(peak, server.resident_bytes())
            return link

        async def some_are_turned_away() -> bool:
            return any(link.response and link.response.status == 503 for link in links)

        links = await repeat(clients, hoard, at_once=4)
        await until(some_are_turned_away)
        closed = sum(link.closed.is_set() for link in links)
        for link in links:
            link.close()
        await server.back_to(before)
        assert "result" in (await ask(port, _padded(port, MIB))).json()
    return {
        "turned away": f"{closed:,} of {clients:,}, while small requests were served",
        "memory": f"{mib(peak)} at most",
    }


async def no_descriptors(clients: int, descriptors: int) -> Figures:
    """More clients than the process has descriptors. Those already in must not suffer."""
    async with subject(RLIMIT_NOFILE=descriptors) as server:
        port, before = server.port, await server.at_rest()
        inside, outcomes = await connect(port), Counter[str]()

        async def listen(_: int) -> Link:
            link, outcome = await connect(port), "closed"
            link.on_chunk = lambda _: None
            with suppress(ConnectionError):
                outcome = str((await link.request(Modern(port).listen(BOARD))).status)
            outcomes[outcome] += 1
            if outcome != "200":
                link.close()
            return link

        links = await repeat(clients, listen, at_once=8)
        assert set(outcomes) == {"200", "503"}, outcomes
        # To explain a violation, the server has files to open.
        wrong = Modern(port).post("resources/read", {"uri": 7})
        assert (await inside.request(wrong)).json()["error"]["code"] == -32602
        for link in (inside, *links):
            link.close()
        await server.back_to(before)
        await server.check_serves()
    return {"streams": f"{outcomes['200']:,} served, {outcomes['503']:,} refused with 503"}
