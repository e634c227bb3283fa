"""Holds one conversation with an exported script and with our server, and compares their bytes.

The script runs in this process. Our server has the case's faults as in any run, on real sockets.
"""

import asyncio
import itertools
import json
import re
from collections import defaultdict
from contextlib import ExitStack, suppress
from types import SimpleNamespace

from yarl import URL

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import notification, request, result
from mcp_sub_server.runner.export.rehearsal import IN_ENDED_SESSION, SECRET, http_request
from mcp_sub_server.runner.export.steps import SESSION
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.wire.pipes import LineWire
from mcp_sub_server.workloads.base import Setup

ONLY_ONCE = ("initialize", "notifications/initialized", "subscriptions/listen", "GET", "DELETE")


def loaded(script):
    """The script's globals. It neither pauses nor waits."""
    names = {"__name__": "repro"}
    exec(compile(script, "repro.py", "exec"), names)
    names["time"] = SimpleNamespace(time=lambda: 0, sleep=lambda _: None)
    names["wait_for"] = lambda *_: None
    return names


def without_tokens(data):
    data = re.sub(rb"Date: [^\r]{29}", b"Date: " + b"-" * 29, data)
    return re.sub(rb"(session=|[Ii]d: )[0-9a-f]{32}", rb"\g<1>" + SESSION.encode(), data)


class Pipe:
    """What the script has written to a socket or a pipe, and what our server has."""

    def __init__(self):
        self.expected, self.got, self.reader = b"", b"", asyncio.StreamReader(2**26)
        self.compared = 0

    async def compare(self):
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(40):
                while len(self.got) < len(self.expected) and (
                    data := await self.reader.read(2**24)
                ):
                    self.got += data
        # Our server may be ahead, where the script's next step is still to come.
        got, expected = self.got[self.compared : len(self.expected)], self.expected[self.compared :]
        self.compared = len(self.expected)
        is_same = got == expected or without_tokens(got) == without_tokens(expected)
        assert is_same, (got[-700:], expected[-700:])

    async def ending(self):
        try:
            assert await asyncio.wait_for(self.reader.read(), 40) == b""
        except ConnectionResetError:
            return "reset"
        return "close"


class Stdout(LineWire):
    congested = False

    def __init__(self, run, pipes):
        super().__init__(run.recorder, run.environment.store.next_wire())
        self.pipes = pipes

    def write(self, data, about):
        self.pipes["stderr" if about["step"] == "stderr" else "stream"].reader.feed_data(data)

    async def drained(self):
        return self.open


async def assert_same_bytes(runner, case, place, script, ids=None):
    """The client's ids are not those of the rehearsal, and are longer."""

    async def nothing(*_):
        pass

    workload = place.workload(case, Setup())
    workload.after_sending = nothing  # the updates come when this test says, and not by a timer
    settings = RunSettings(revisions=(place.revision.name,), case=case.id)
    async with runner.new_run(settings, workload) as run:
        await run.state.edit(SHARED, lambda draft: draft.state.update(nonce=SECRET))
        if workload.in_flight:
            await workload.begin(run)
            workload.answer_without_client()
        with ExitStack() as stack:
            ids = ids or itertools.count(4711)
            await Comparison(runner.server, run, case, place, script, ids, stack).hold()
        faults = [record for record in await run.store.records() if record.kind == "fault"]
        assert faults


class Comparison:
    def __init__(self, server, run, case, place, script, ids, stack):
        self.run, self.case, self.place, self.ids, self.stack = run, case, place, ids, stack
        self.is_stdio, self.is_sse = (place.transport == name for name in ("stdio", "http+sse"))
        self.url = self.post_url = URL(server.url_of(run, "sse" if self.is_sse else "mcp"))
        # A run has a path of its own on our server.
        own_paths = (
            r"(?:(?<=data: )|(?<=Location: )|(?<=<HOST>))(?=/(?:mcp|messages|schema|sign_in))"
        )
        self.script = loaded(re.sub(own_paths, self.url.parent.path, script))
        self.pipes = defaultdict(Pipe)
        # The session's id on our server, and in the script.
        self.session, self.script_session = "", None
        self.is_over, self.unread = False, []
        if self.is_stdio:
            self.stdin, self.stdout = asyncio.Queue(), Stdout(run, self.pipes)
            run.tasks.spawn(server.serve_stdio(run, self.stdout, self.lines()))

    async def lines(self):
        while True:
            yield await self.stdin.get()

    async def hold(self):
        answers, updates = self.script["ANSWERS"], 0
        for key, sequence in answers.items():
            if key.endswith(IN_ENDED_SESSION):
                continue
            if (after := re.search(r" after (\d) updates", key)) and int(after[1]) > updates:
                await self.update(updates)
                updates += 1
            if key == "DELETE" and answers["GET"][1:]:
                await self.send("GET")
            # Once more than it has answers, to see that the last one is the one to repeat.
            is_faulty = any(
                steps is self.script[name] for steps in sequence for name in self.faults
            )
            # Only an event id would be new each time on our server.
            again = is_faulty and not re.search(r"id: (mark|p\d)", repr(sequence[-1])[:2000])
            for _ in range(1 if key in ONLY_ONCE else len(sequence) + again):
                await self.send(key)
            if key == "subscriptions/listen" and "stream" not in self.pipes:  # it has ended
                await self.send(key)
        for pipe in self.unread:
            await pipe.compare()
        for pipe in self.pipes.values():
            assert len(pipe.got) == len(pipe.expected), pipe.got[len(pipe.expected) :][:700]

    @property
    def faults(self):
        return [name for name in self.script if name.startswith("FAULT")]

    async def update(self, number):
        if self.is_over:
            return
        await self.run.advance()
        self.script["seen"]["update"] += 1
        listen_id = json.dumps(self.script["latest"]["listen"])
        values = {b"ID": listen_id, b"LISTEN ID": listen_id, b"RETYPED LISTEN ID": f'"{listen_id}"'}
        await self.play(self.script["filled"](self.script["UPDATES"][number], values), "stream")
        await self.renew_ended_session()

    async def renew_ended_session(self):
        """First each kind of request is tried in the old session."""
        if self.script_session is None or self.script_session == self.script["session"]["id"]:
            return
        self.is_over = False
        for key in ("ping", "GET", "DELETE"):
            await self.exchange(key)
        self.session, self.script_session = "", None
        self.pipes[object()] = self.pipes.pop("stream")
        follows = [f"resources/subscribe {self.run.scenario.uri}"] * self.place.has_updates
        for key in ("initialize", "notifications/initialized", "GET", *follows):
            await self.exchange(key)

    def message_for(self, key):
        method, has_name, named = re.sub(r" after \d updates", "", key).partition(" ")
        if key in ("GET", "DELETE"):
            return None
        if key in ("any other message", "notifications/initialized"):
            return notification("notifications/other" if method == "any" else key)
        modes = {"form": {}, "url": {}} if "declare URL" in self.case.needs else {"form": {}}
        capabilities, info = {"elicitation": modes}, {"name": "test", "version": "1"}
        params = {
            "initialize": {
                "protocolVersion": self.place.revision.name,
                "capabilities": capabilities,
                "clientInfo": info,
            },
            "tools/call": {"name": "get_review_status"},
            "logging/setLevel": {"level": "info"},
            "subscriptions/listen": {
                "notifications": {"resourceSubscriptions": [getattr(self.run.scenario, "uri", "")]}
            },
        }.get(method, {})
        if method == "any":
            method = "not/in-this-script"
        elif has_name and method == "tools/call":
            params = {"name": "work", "arguments": {"call": named}}
        elif has_name:
            params = {"cursor" if method.endswith("/list") else "uri": named}
        about = {"progressToken": next(self.ids)}
        if self.place.revision.modern or method == "server/discover":
            about |= {meta.PROTOCOL_VERSION: "2026-07-28", meta.CLIENT_CAPABILITIES: capabilities}
        return request(next(self.ids), method, params | {"_meta": about})

    async def post(self, verb, message):
        if self.is_stdio:
            return self.stdin.put_nowait(json.dumps(message).encode() + b"\n")
        reader, writer = await asyncio.open_connection(self.url.host, self.url.port)
        self.stack.callback(writer.close)
        writer.write(
            http_request(verb, self.post_url if message else self.url, message, self.session)
        )
        return reader

    async def send(self, key):
        await self.exchange(key)
        await self.renew_ended_session()

    async def exchange(self, key):
        if self.is_over:
            return None
        message = self.message_for(key)
        verb = "POST" if message else key
        reader = await self.post(verb, message)
        if self.is_stdio:
            return await self.play(self.script["answer"](message), "stream")
        headers = {"Host": self.url.raw_authority, "Accept-Encoding": "gzip"}
        headers["Mcp-Session-Id"] = self.script_session or self.session or None
        steps = self.script["answer"](message or {}, verb, headers)
        name = "stream" if steps[-1][0] == "listen" and "stream" not in self.pipes else object()
        pipe = self.pipes[name]
        pipe.reader = reader
        if verb == "GET" and steps[0][0] == "wait for":  # its head is withheld for now
            self.script["play"](steps, self.writer_to(name))
            self.unread.append(pipe)
            while not self.run.streams:
                await asyncio.sleep(0.01)
            return None
        await self.play([step for step in steps if step[0] != "on the stream"], name)
        if steps[0][0] == "on the stream":
            await self.play(steps[0][1], "stream")
        if session := re.search(rb"(?i)mcp-session-id: (\w+)", pipe.got):
            self.session = session[1].decode()
            self.script_session = self.script.get("session", {}).get("id")
        if self.is_sse and verb == "GET":
            self.is_over = not (query := re.search(rb"session=\w+", pipe.got))
            self.post_url = query and self.url.join(URL(f"messages?{query[0].decode()}"))
        # There is nothing to go on with.
        self.is_over |= key == "initialize" and not (self.session or self.is_sse)
        return None

    def writer_to(self, name):
        def write(data, pipe=None):
            self.pipes["stderr" if pipe else name].expected += data

        return write

    async def play(self, steps, name):
        start = 0
        for at, (action, _) in enumerate(steps):
            if action == "await response":
                self.script["play"](steps[start:at], self.writer_to(name))
                await self.pipes[name].compare()
                asked = json.loads(re.search(rb"\{.*", steps[at - 1][1])[0])
                await self.post("POST", result(asked["id"], {}))
                start = at + 1
        ending = self.script["play"](steps[start:], self.writer_to(name))
        await self.pipes[name].compare()
        await self.pipes["stderr"].compare()
        self.is_over |= name == "stream" and ending not in (None, "listen")
        if self.is_stdio and ending:
            await asyncio.wait_for(self.stdout.ended.wait(), 40)
            assert self.stdout.ended_as == {"end": "end", "close": "drop"}[ending]
        elif ending in ("close", "reset"):
            assert await self.pipes[name].ending() == ending
