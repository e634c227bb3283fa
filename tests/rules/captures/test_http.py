"""Captures of HTTP: curl, HAR, and our own --wire."""

import base64
import json

import pytest

from mcp_sub_server.protocol.jsonrpc import notification, request, result
from mcp_sub_server.rules.captures import reader
from mcp_sub_server.rules.captures.capture import UnreadableCapture
from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.trace.log import wire_lines
from mcp_sub_server.web.viewer import saved
from tests.rules.frames import UPDATED, URI, checked, found, handshake, notes
from tests.rules.traces import IN_SESSION, JSON, POSTING, STREAM, Trace, event, session

HELLO, WELCOME, READY = handshake()
LISTED = json.dumps(result(1, {"resources": []}))
SUBSCRIBE, DONE = request(1, "resources/subscribe", {"uri": URI}), result(1, {})
CHANGED = notification(UPDATED, {"uri": URI})
HEAD = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n"
VERBOSE = f"""\
$ curl -v http://a.example/mcp -H 'Accept: application/json' \\
    -d '{json.dumps(request(1, "resources/list"))}'
\r  0     0    0     0    0     0      0      0 --:--:-- --:--:-- --:--:--     0*   Trying 10.0.0.1
> POST /mcp HTTP/2
> accept: application/json
> authorization: Bearer secret
> content-type: application/json
>
* upload completely sent off: 55 bytes
< HTTP/2 100
< HTTP/2 200
< content-type: text/event-stream
<
{{ [40 bytes data]
event: message
data: {{"jsonrpc":"2.0","id":1,"result":{{}}}}

* Connection #0 to host a.example left intact
"""


@pytest.mark.parametrize("between", ["", "\n", "me@host:~$ curl -si http://a.example/mcp\n"])
def test_answers_that_were_appended_give_what_each_gives_alone(between):
    messages = checked(between.join([HEAD + LISTED] * 2), answers="resources/list")
    assert [(each.definition, each.status) for each in messages] == [
        ("ListResourcesResult", "valid")
    ] * 2


def test_curl_v_has_headers_and_the_command_has_the_request():
    assert found(VERBOSE) == ["2 c.accept", "16 rpc.schema"]
    assert "secret" not in str(reader.read(VERBOSE.encode()).runs[0].records[0].to_json())


def test_without_the_command_the_results_request_is_unknown():
    assert found(VERBOSE.split("\n", 2)[2]) == ["2 c.accept", "14 -"]


def test_a_remark_of_curls_may_follow_the_body_on_its_line():
    text = f"< HTTP/1.1 200 OK\n< \n{LISTED}* Closing connection 0\n"
    assert [each.value for each in checked(text)] == [json.loads(LISTED)]


def test_an_error_page_is_no_frame():
    assert found(f"{HEAD}{LISTED}\nHTTP/1.1 502 Bad Gateway\n\n<h1>Oops</h1>\n") == ["5 -"]


def entry(verb, url, sent=None, sends=POSTING, status=200, gives=JSON, content=()):
    def pairs(headers):
        return [{"name": name, "value": value} for name, value in headers.items()]

    posted = {"postData": {"text": json.dumps(sent)}} if sent else {}
    return {
        "request": {"method": verb, "url": url, "headers": pairs(sends), **posted},
        "response": {"status": status, "headers": pairs(gives), "content": dict(content)},
    }


def har(*entries):
    return json.dumps({"log": {"version": "1.2", "entries": entries}}, indent=1)


URL = "https://a.example/mcp"
SENDS = POSTING | IN_SESSION
ENCODED = {"text": base64.b64encode(json.dumps(WELCOME).encode()).decode(), "encoding": "base64"}
OPENING = [
    entry("GET", "https://a.example/news", sends={}, gives=STREAM, content={"text": "data: x\n\n"}),
    entry(
        "POST", URL, HELLO, gives=JSON | IN_SESSION | {"Content-Encoding": "br"}, content=ENCODED
    ),
    entry("POST", URL, READY, SENDS, 202),
]
SUBSCRIBING = entry("POST", URL, SUBSCRIBE, SENDS, content={"text": json.dumps(DONE)})


def test_a_har_gives_a_streams_update_after_the_request_for_it():
    stream = entry("GET", URL, None, SENDS, gives=STREAM, content={"text": event(CHANGED).decode()})
    text = har(*OPENING, stream, SUBSCRIBING)
    assert (found(text), notes(text), len(checked(text))) == ([], [], 6)


def test_a_session_with_no_get_stream_gets_a_note_on_its_subscribe():
    text = har(*OPENING, SUBSCRIBING)
    line, note = notes(text)[-1].split(" ", 1)
    assert note == "the session had no GET stream, on which updates would come"
    assert text.split("\n")[int(line) - 1].strip() == '"request": {'


def test_a_har_of_http_with_sse():
    events = [
        ("endpoint", "/m?s=1"),
        *(("message", json.dumps(it)) for it in (WELCOME, DONE, CHANGED)),
    ]
    stream = entry(
        "GET", "https://a.example/sse", sends={"Accept": "text/event-stream"}, gives=STREAM
    )
    stream["_eventSourceMessages"] = [{"eventName": name, "data": it} for name, it in events]
    posts = [
        entry("POST", "https://a.example/m?s=1", it, JSON, 202, {}, {"text": "Accepted"})
        for it in (HELLO, READY, SUBSCRIBE)
    ]
    assert [each.status for each in checked(har(stream, *posts))] == ["valid"] * 6


def test_a_body_that_the_har_lacks_is_not_checked():
    text = har(*OPENING, entry("POST", URL, SUBSCRIBE, SENDS, content={"size": 40}))
    assert checked(text)[-1].not_checked == "the HAR does not hold this body"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (har(OPENING[0]), "none of its requests is to an MCP server"),
        (har(entry("POST", "https://a.example/", request(1, "eth_call"))), "none of its requests"),
        (har(*OPENING)[:-9], "not a whole HAR"),
        ("// saved today\n" + har(*OPENING), "not a whole HAR"),
        (har(OPENING[1], {"request": 1}), "entry 2 of the HAR is damaged"),
    ],
    ids=range(5),
)
def test_a_har_that_cannot_be_read_names_the_cause(text, complaint):
    with pytest.raises(UnreadableCapture, match=complaint):
        reader.read(text.encode())


def timed(made, second, events=None, **timings):
    """With the members in which Chromium gives times. An event's data may be None."""
    made = made | {"startedDateTime": f"1970-01-01T00:00:{second:02}.000Z"}
    made["timings"] = {"dns": -1, **timings}
    if events:
        made["_eventSourceMessages"] = [
            {"time": time, "eventName": name, "eventId": ""} | ({"data": data} if data else {})
            for time, name, data in events
        ]
    return made


def times(text):
    return [time for _, time in sorted((m.message.record, m.message.time) for m in checked(text))]


def test_a_har_gives_only_its_mcp_entries_and_their_times():
    script = entry("GET", "https://a.example/app.js", content={"text": "send({jsonrpc: '2.0'})"})
    sample = entry("GET", "https://a.example/sample.json", content={"text": json.dumps(HELLO)})
    stream = entry("GET", URL, None, SENDS, gives=STREAM)
    text = har(
        timed(script, 1),
        timed(sample, 1),
        timed(OPENING[1], 2, wait=200, receive=50),
        timed(OPENING[2], 3, wait=1),
        timed(stream, 4, [(9.5, "message", json.dumps(CHANGED))], wait=1),
        timed(SUBSCRIBING, 5, blocked=100, wait=400),
        timed(entry("POST", URL, request(2, "ping"), SENDS, 500), 6),
    )
    assert times(text) == [2, 2.25, 3, 5, 5.5, 6, 9.5]
    rows = saved.read(text.encode())["traces"][0]["rows"]
    assert rows[0]["record"]["target"] == "/mcp"
    assert not any("line" in row for row in rows)


def over_http_with_sse(stream):
    posts = [
        timed(entry("POST", "https://a.example/m?s=1", sent, JSON, 202, {}), second, wait=1)
        for second, sent in enumerate((HELLO, READY, request(1, "ping")), 2)
    ]
    return har(stream, *posts)


def test_a_reply_whose_time_the_har_lacks_gets_none():
    body = b"event: endpoint\ndata: /m?s=1\n\n" + event(WELCOME) + event(DONE)
    stream = entry("GET", "https://a.example/sse", gives=STREAM, content={"text": body.decode()})
    assert times(over_http_with_sse(timed(stream, 1))) == [2, 0, 3, 4, 0]


@pytest.mark.parametrize(
    ("events", "why"),
    [
        ([(1.5, "endpoint", None), (2.5, "message", None), (4.5, "message", None)], "event's data"),
        (None, "does not hold this body"),
    ],
)
def test_a_stream_whose_data_was_left_out_may_have_held_the_answers(events, why):
    stream = entry("GET", "https://a.example/sse", gives=STREAM)
    text = over_http_with_sse(timed(stream, 1, events))
    answers = [each for each in checked(text) if each.sender == "server"]
    assert answers and all(why in each.not_checked for each in answers)
    assert (notes(text), len(found(text))) == ([], len(answers))


@pytest.mark.parametrize(
    ("gives", "content", "said"),
    [
        (STREAM, {"text": 'data: {"jsonrpc":"2.0","id":1,"res'}, "-"),
        (STREAM, {"text": 'data: {"jso'}, "-"),
        (STREAM, {"text": 'data: {"jsonrpc":"2.0","id":1,"res\n\n'}, "json.syntax"),
        (JSON, {"text": '{"jsonrpc":', "size": 40}, "-"),
        (JSON, {"text": '{"jsonrpc":', "size": 11}, "json.syntax"),
    ],
)
def test_a_body_that_the_har_cut_is_not_the_servers_fault(gives, content, said):
    text = har(*OPENING, entry("POST", URL, SUBSCRIBE, SENDS, gives=gives, content=content))
    assert [each.split()[1] for each in found(text)] == [said]
    assert ("the capture ends inside" in checked(text)[-1].not_checked) == (said == "-")


def over_http():
    trace = session()
    stream = trace.request("GET", headers=IN_SESSION)
    trace.head(stream).post(SUBSCRIBE, DONE, IN_SESSION, gives={"Content-Length": 39})
    odd = json.dumps(notification(UPDATED, {"uri": "a:b", "x": "\xa0\\x41"}), ensure_ascii=False)
    trace.out(stream, event(odd.encode(), "1")).post(
        json.dumps(SUBSCRIBE, indent=1).encode(), DONE, IN_SESSION
    )
    return trace


@pytest.mark.parametrize(
    "trace",
    [over_http(), Trace().stdin(HELLO).stdout(WELCOME).stdin(READY, b"oops")],
    ids=["http", "stdio"],
)
def test_our_wire_log_gives_what_the_trace_gives(trace):
    def said(messages):
        return [(it.sender, it.value, [each.rule for each in it.problems]) for it in messages]

    lines = [line for record in trace.records for line in wire_lines(record)]
    (run,) = reader.read("\n".join(["[initialize] client connected", *lines]).encode()).runs
    assert said(check_trace(run.records)) == said(check_trace(trace.records))
    assert any(problems for *_, problems in said(check_trace(run.records)))
