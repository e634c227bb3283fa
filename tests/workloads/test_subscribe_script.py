"""What the follower's script does with what a library hands it."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from mcp_sub_server.drivers.script import Adapter, LibraryError
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.workloads.subscribe.script import follow_until_reviewed

URI = "test://a"
WARNING = {"event": "warning", "text": "lost"}
GONE = WARNING | {"session_gone": True}


def update(uri):
    return {"event": "notification", "method": ResourceUpdated.method, "params": {"uri": uri}}


class Library:
    """Each read is followed by the next group of events. After those, the text is the final one."""

    def __init__(self, *events, listed=(URI,)):
        self.events, self.listed, self.commands = list(events), listed, []
        recorder = SimpleNamespace(record=lambda *_: None)
        self.adapter = Adapter(self, None, SimpleNamespace(recorder=recorder), "", "", lambda _: 0)

    def new_id(self):
        return len(self.commands)

    def send(self, command, on_reply):
        self.commands.append(command)
        result, events = {"resources": [{"uri": uri} for uri in self.listed]}, ()
        if command.get("method") == "resources/read":
            result = {"contents": [{"text": "" if self.events else "status: reviewed"}]}
            events = self.events.pop(0) if self.events else ()
        soon = asyncio.get_running_loop().call_soon
        soon(on_reply, {"result": result}, b"")
        for event in events:
            soon(self.adapter.take_event, {"client": command["client"], **event}, b"")
        return json.dumps(command).encode()

    def sent(self, op):
        return [command for command in self.commands if command["op"] == op]


async def test_an_empty_uri_is_neither_subscribed_to_nor_read():
    library = Library([update(""), update(URI)], listed=("", URI))
    assert await follow_until_reviewed(library.adapter) == 0
    assert [command["uris"] for command in library.sent("subscribe")] == [[URI]]
    assert [command["params"] for command in library.sent("request")[1:]] == [{"uri": URI}] * 2


async def test_what_the_library_has_read_by_itself_is_printed_and_not_read_again():
    texts = ["status: decoy", "status: reviewed"]
    library = Library([update(URI) | {"contents": [{"uri": URI, "text": text}]} for text in texts])
    printed = []
    library.adapter.report = lambda uri, text: printed.append(text)
    assert await follow_until_reviewed(library.adapter) == 0
    assert printed == ["", *texts]
    assert len(library.sent("request")) == 2  # the list, and the first read


async def test_with_nothing_listed_it_gives_up():
    with pytest.raises(LibraryError, match="no resource is listed"):
        await follow_until_reviewed(Library(listed=("",)).adapter)


@pytest.mark.parametrize(
    ("events", "sessions"),
    [([WARNING, update(URI)], 1), ([GONE], 2), ([{"event": "ended"}, GONE], 2)],
)
async def test_only_a_warning_that_the_session_is_gone_makes_it_connect_again(events, sessions):
    library = Library(events)
    assert await follow_until_reviewed(library.adapter) == 0
    assert len(library.sent("connect")) == len(library.sent("subscribe")) == sessions


async def test_when_the_second_session_is_gone_too_it_gives_up():
    with pytest.raises(LibraryError, match="lost"):
        await follow_until_reviewed(Library([GONE], [GONE]).adapter)
