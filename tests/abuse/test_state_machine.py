"""Subscribe, publish, cancel, drop and resume in any order, in both eras, over real sockets.

No acknowledged subscriber may miss the last change of a resource, or hear of one not its own.
"""

import asyncio
import itertools
from urllib.parse import urlsplit

import orjson
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from bench.clients import UPDATED, Legacy, Modern
from bench.link import ask, connect
from mcp_sub_server.protocol import meta, sse

# `ab` only looks as if it were below `a`.
URIS = st.sampled_from(["test://a", "test://a/below", "test://ab"])
ANYONE = st.integers(0, 3)
# Everyone follows this. Whoever has heard of a new resource below it has heard all before that.
MARKS = "test://marks"


def covers(interest, uri):
    return uri == interest or uri.startswith(f"{interest}/")


class Subscriber:
    def __init__(self, client):
        self.client = client
        self.link = None
        self.interests = {MARKS}
        # Changes that it has yet to hear of, and all that it would be no fault to hear of.
        self.owed, self.allowed = set(), set()
        self.faults = []
        self.heard = asyncio.Event()

    def expect(self, uri):
        if any(covers(interest, uri) for interest in self.interests):
            self.owed.add(uri)
            self.allowed.add(uri)

    async def open(self, request):
        """Returns after the first event, or for a resumed stream after the head."""
        parser, self.link = sse.Parser(), await connect(self.client.port, narrow=True)
        self.link.on_chunk = lambda chunk: [self.take(event) for event in parser.feed(chunk)]
        self.heard.clear()
        assert (await self.link.request(request)).status == 200
        if b"Last-Event-ID" not in request:
            await self.heard.wait()

    def take(self, event):
        self.heard.set()
        message = orjson.loads(event.data or b"{}")
        if message.get("method") == UPDATED.decode():
            uri = message["params"]["uri"]
            self.owed.discard(uri)
            if uri not in self.allowed:
                self.faults.append(f"heard of {uri[:40]}")
        return message

    def drop(self):
        """What the server has sent and we have not read is lost."""
        if self.link:
            self.link.close()
            self.link = None

    async def read_until_owed(self, count):
        while len(self.owed) > count:
            self.heard.clear()
            self.link.transport.resume_reading()
            await self.heard.wait()
            self.link.transport.pause_reading()

    async def catch_up(self, mark):
        self.link.transport.resume_reading()
        while mark in self.owed:
            self.heard.clear()
            await self.heard.wait()
        assert not self.owed, f"missed {sorted(uri[:40] for uri in self.owed)}"


class Listener(Subscriber):
    """A filter cannot change, so it listens anew, and is owed nothing from before."""

    async def subscribe(self, uri):
        self.interests.add(uri)
        await self.resume()

    async def cancel(self, uri):
        self.interests.discard(uri)
        await self.resume()

    async def resume(self):
        self.drop()
        self.owed, self.allowed = set(), set()
        request = self.client.listen(*sorted(self.interests))
        self.id = orjson.loads(request.partition(b"\r\n\r\n")[2])["id"]
        await self.open(request)

    def take(self, event):
        if super().take(event)["params"]["_meta"][meta.SUBSCRIPTION_ID] != self.id:
            self.faults.append("a message had the id of another listen")


class Session(Subscriber):
    """It is owed all that happens while it is away."""

    def __init__(self, client):
        super().__init__(client)
        self.event_ids = []

    async def call(self, method, uri):
        response = await ask(self.client.port, self.client.post(method, {"uri": uri}))
        assert response.json()["result"] == {}

    async def subscribe(self, uri):
        await self.call("resources/subscribe", uri)
        self.interests.add(uri)

    async def cancel(self, uri):
        await self.call("resources/unsubscribe", uri)
        self.interests.discard(uri)
        self.owed = {it for it in self.owed if any(covers(kept, it) for kept in self.interests)}

    async def resume(self):
        if not self.event_ids:
            await self.client.begin(link := await connect(self.client.port))
            link.close()
            await self.subscribe(MARKS)
        # The old connection goes last, as when only the client knows that it is dead.
        old = self.link
        if old:
            old.transport.pause_reading()
        await self.open(self.client.get(self.event_ids[-1] if self.event_ids else None))
        if old:
            old.close()

    def take(self, event):
        if event.id in self.event_ids:
            self.faults.append(f"event {event.id} came twice")
        self.event_ids.append(event.id)
        super().take(event)


class Subscriptions(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.runner = asyncio.Runner()
        self.run, self.other_run = server.create_run("board"), server.create_run("board")
        url = urlsplit(self.run.url)
        self.subscribers = [
            kind(era(url.port, url.path))
            for kind, era in [(Session, Legacy), (Listener, Modern)] * 2
        ]
        self.numbers = itertools.count()
        self.floods = 0

    def wait(self, work):
        self.runner.run(asyncio.wait_for(work, 30))

    @initialize(uris=st.tuples(URIS, URIS, URIS, URIS))
    def join(self, uris):
        for subscriber, uri in zip(self.subscribers, uris, strict=True):
            self.wait(subscriber.resume())
            self.wait(subscriber.subscribe(uri))

    @rule(who=ANYONE, uri=URIS)
    def subscribe(self, who, uri):
        self.wait(self.subscribers[who].subscribe(uri))

    @rule(who=ANYONE, uri=URIS)
    def cancel(self, who, uri):
        self.wait(self.subscribers[who].cancel(uri))

    @rule(who=ANYONE)
    def drop(self, who):
        self.subscribers[who].drop()
        self.wait(asyncio.sleep(0))

    @rule(who=ANYONE)
    def resume(self, who):
        self.wait(self.subscribers[who].resume())

    @rule(who=ANYONE)
    def stop_reading(self, who):
        if link := self.subscribers[who].link:
            link.transport.pause_reading()

    @rule(uri=URIS)
    def publish(self, uri):
        self.run.publish("resources/updated", uri)
        for subscriber in self.subscribers:
            subscriber.expect(uri)

    @precondition(lambda self: self.floods < 2)  # or a session could not replay them all
    @rule(who=ANYONE, uri=URIS, then_reads=st.sampled_from([0, 40]))
    def fall_behind(self, who, uri, then_reads):
        """Congest a stream. Reading some leaves the server in the middle of its backlog."""
        self.floods += 1
        self.subscribe(who, uri)
        self.stop_reading(who)
        for _ in range(100):
            self.publish(f"{uri}/{next(self.numbers)}/{'x' * 1900}")
        if self.subscribers[who].link:
            self.wait(self.subscribers[who].read_until_owed(100 - then_reads))

    @rule(uri=URIS)
    def publish_in_another_run(self, uri):
        self.other_run.publish("resources/updated", f"{uri}/elsewhere")

    @rule()
    def settle(self):
        for subscriber in self.subscribers:
            if subscriber.link is None:
                self.wait(subscriber.resume())
        self.publish(mark := f"{MARKS}/{next(self.numbers)}")
        for subscriber in self.subscribers:
            self.wait(subscriber.catch_up(mark))
            assert not subscriber.faults

    def teardown(self):
        try:
            self.settle()
        finally:
            for subscriber in self.subscribers:
                subscriber.drop()
            self.runner.close()
            self.run.delete()
            self.other_run.delete()


def test_no_subscriber_misses_the_last_change_or_gets_anothers(mcp_server):
    run_state_machine_as_test(
        lambda: Subscriptions(mcp_server),
        settings=settings(
            max_examples=25,
            stateful_step_count=25,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
