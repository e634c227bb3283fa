"""Frames in logs and envelopes. No two styles here are alike, and none has a parser of its own."""

import json

import pytest

from mcp_sub_server.protocol.jsonrpc import request, result
from mcp_sub_server.rules.captures import reader
from mcp_sub_server.rules.captures.capture import UnreadableCapture
from tests.rules.frames import URI, checked, entries, found, handshake, notes

HELLO, WELCOME, READY = handshake()
READ = request(1, "resources/read", {"uri": URI})
# Both sides use the id 1, so only the labels tell who sent the ping and which result is which.
TALK = [
    ("client", HELLO),
    ("server", WELCOME),
    ("client", READY),
    ("client", READ),
    ("server", request(1, "ping")),
    ("server", result(1, {})),
    ("client", result(1, {})),
]
TIME = "2026-03-04T05:06:07.890Z"
NOISE = 'starting with {"port": 80} and { mode: [ 1 }\n\tat Server.listen (index.js:1)\n'


def after(client, server, suffix=""):
    return lambda sender, frame: f"{client if sender == 'client' else server}{frame}{suffix}"


def wrapped(client, server, wrap):
    return lambda sender, frame: json.dumps(wrap(client if sender == "client" else server, frame))


def indented(frame):
    return json.dumps(json.loads(frame), indent=2)


STYLES = {
    "from": after(
        f"{TIME} [a] [info] Got from client: ", f"{TIME} [a] [info] Got from server: ", " { x: 1 }"
    ),
    "to": after("DEBUG sending to server ", "DEBUG sending to client "),
    "arrows with names": after("[Local→Remote] ", "[Remote→Local] "),
    "arrows that turn": after("host -> server: ", "host <- server: "),
    "bare arrows": after("--> ", "<-- "),
    "the server's view": after("12:00:01 recv ", "12:00:01 send "),
    "pipes": after("[stdin] ", "[stdout] "),
    "speakers": after("Client: ", "Server: "),
    "colours": after("\x1b[32mTX\x1b[0m ", "\x1b[31mRX\x1b[0m "),
    "bytes": after("write b'", "read b'", "\\n'"),
    "quoted": lambda sender, frame: f'level=debug from={sender} msg="rpc" body={json.dumps(frame)}',
    "on the next line": lambda sender, frame: f"{TIME} From {sender}:\n{frame}",
    "indented": lambda sender, frame: f"{TIME} from {sender} {indented(frame)}",
    "member": wrapped("c2s", "s2c", lambda way, it: {"ts": TIME, "way": way, "m": json.loads(it)}),
    "string member": wrapped("outgoing", "incoming", lambda way, it: {"dir": way, "data": it}),
    "named member": wrapped("sent", "received", lambda way, it: {"at": 1, way: json.loads(it)}),
    "line in a member": wrapped(">> ", "<< ", lambda way, it: {"log": f"{way}{it}\n", "n": 1}),
    "deep member": wrapped(
        "clientToServer", "serverToClient", lambda way, it: {"a": {"b": way, "c": [json.loads(it)]}}
    ),
}


def log(style, talk=TALK):
    return "".join(f"{STYLES[style](sender, json.dumps(it))}\n" for sender, it in talk)


@pytest.mark.parametrize("style", STYLES)
def test_each_style_gives_the_same_messages_senders_and_problems(style):
    messages = checked(NOISE + log(style) + NOISE)
    assert [(each.sender, each.value) for each in messages] == TALK
    problems = [(each.method, it.path) for each in messages for it in each.problems]
    assert problems == [("resources/read", "$.result.contents")]


def test_an_indented_list_of_envelopes_gives_each_its_line():
    text = json.dumps([{"from": sender, "frame": it} for sender, it in TALK[2:4]], indent=1)
    assert [(line, each.sender) for line, _, each in entries(text)] == [
        (2, "client"),
        (9, "client"),
    ]


def test_words_that_name_no_direction_are_not_taken_for_one():
    text = "".join(f"{TIME} client log: {json.dumps(it)}\n" for it in (HELLO, WELCOME))
    assert [each.sender for each in checked(text)] == ["client", "server"]


@pytest.mark.parametrize(
    "line",
    [
        "{time} [info] [{name}] from {sender}: {frame}",
        "{name}  | {time} from {sender}: {frame}",
        "t={n} conn={name} from={sender} {frame}",
        '{{"seq":{n},"who":"{name}","from":"{sender}","frame":{frame}}}',
    ],
)
def test_two_conversations_with_the_same_ids_are_kept_apart(line):
    turns = [(name, *turn) for turn in TALK[:4] for name in ("north", "south")]
    text = "\n".join(
        line.format(time=TIME, n=n, name=name, sender=sender, frame=json.dumps(frame))
        for n, (name, sender, frame) in enumerate(turns)
    )
    assert [run.name for run in reader.read(text.encode()).runs] == ["north", "south"]
    assert found(text) == []


def test_a_label_that_changes_within_a_conversation_does_not_split_it():
    talk = [*TALK[:4], ("client", READ)]
    lines = (
        f"[thread-{n % 3}] [{n}] from {who} {json.dumps(it)}" for n, (who, it) in enumerate(talk)
    )
    assert found("\n".join(lines)) == ["5 c.id"]


def test_a_frame_that_the_server_logs_again_counts_once():
    assert found(log("from", TALK[:4]) + f"handling {json.dumps(READ)}\n") == []


@pytest.mark.parametrize(
    "cut",
    [
        '{"jsonrpc":"2.0","id":1,"result":{"contents":[{"uri":"a:b","te',
        '{"jsonrpc":"2.0","id":1,"result":{"contents":[{"uri":"a...[9 chars truncated]...t":""}]}}',
        '{"jsonrpc":"2.0","id":1,"result":{"contents":[{"uri":"a:… (truncated) z"}]}}',
        '{"result":{"contents":[{"uri":"a:b","text":"...',
        "{'jsonrpc': '2.0', 'id': 1, 'result': {}}",
        '{"jsonrpc":"2.0","id":1,"result":{"contents":[{"uri":"a:b","text":"caf\udce9"}]}}',
    ],
    ids=range(6),
)
def test_a_frame_that_the_logger_changed_is_not_checked_and_may_be_the_answer(cut):
    text = log("to", TALK[:4]) + f"DEBUG sending to client {cut}\n" + log("to", [("client", READ)])
    data = text.encode(errors="surrogateescape")
    assert found(data) == ["5 -", "6 c.id"]
    assert notes(data) == ["6 resources/read (id 1) got no answer"]


@pytest.mark.parametrize("style", ["member", "string member", "quoted", "indented"])
def test_a_cut_envelope_stays_in_its_conversation(style):
    text = log(style, [*TALK[:4], TALK[5]])[:-7]
    assert [each.status for each in checked(text)] == ["valid"] * 4 + ["not checked"]
    assert notes(text) == []


def test_nothing_follows_from_the_absence_of_what_a_cut_frame_may_be():
    cut = 'DEBUG sending to server {"jsonrpc":"2.0","met\n'
    assert found(log("to", TALK[:2]) + cut + log("to", [TALK[3], ("server", result(7, {}))])) == [
        "3 -",
        "5 -",
    ]


def test_a_frames_time_is_that_of_its_line():
    (run,) = reader.read(log("from").encode()).runs
    assert run.records[0].time == 1772600767.89


@pytest.mark.parametrize("line", ['from client: method="ping" id=1', "{ jsonrpc: '2.0', id: 1 }"])
def test_a_log_with_no_frame_gets_advice(line):
    with pytest.raises(UnreadableCapture, match=r"no frames.*verbose"):
        reader.read(f"{TIME} {line}\n".encode())
