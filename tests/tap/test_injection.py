"""`--case`: a fault goes into the answers to one method, and into nothing else."""

import json
import subprocess
import sys

import pytest

from tests.support.server import environment
from tests.tap.support import PATIENCE, TAP, Upstream, send, tap

NOTIFICATION = b'{"jsonrpc": "2.0", "method": "notifications/message"}'
REVERSE = ("--case", "jsonrpc/members-reversed", "--on", "tools/call")


def asked(method, number):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method}).encode()


def answer(number):
    return b'{"jsonrpc": "2.0", "id": %d, "result": {}}' % number


def reversed_answer(number):
    return b'{"result":{},"id":%d,"jsonrpc":"2.0"}' % number


def event(data):
    return b"event: message\ndata: %b\n\n" % data


@pytest.fixture
def upstream():
    made = Upstream()
    with made.listener:
        yield made


def test_over_streamable_http(upstream):
    def through(method, media_type, *chunks):
        client = send(tapped, body=asked(method, 1))
        with upstream.accept() as request:
            request.answer(200, f"content-type: {media_type}", "Transfer-Encoding: chunked")
            for chunk in (*chunks, b""):
                request.chunk(chunk)
            return client.getresponse().read()

    as_json, as_events = "application/json", "text/event-stream"
    with tap(f"http://{upstream.host}/mcp", *REVERSE, "--times", 2) as tapped:
        assert through("ping", as_json, answer(1)) == answer(1)
        assert through("tools/call", as_json, b"not JSON") == b"not JSON"
        assert through("tools/call", as_events, b"id: 7\ndata:\n\n") == b"id: 7\ndata:\n\n"
        assert through("tools/call", as_json, answer(1)[:9], answer(1)[9:]) == event(
            reversed_answer(1)
        )
        first = b"data: %b\r\n\r\n" % NOTIFICATION
        got = through("tools/call", as_events, first + b"data: {", answer(1)[1:] + b"\n\n")
        assert got == first + event(reversed_answer(1))
        assert through("tools/call", as_json, answer(1)) == answer(1)
        tapped.wait_for_line("[fault] case=jsonrpc/members-reversed")


def test_joined_cases_both_change_the_answer(upstream):
    both = ("--case", "jsonrpc/members-reversed+sse/crlf", "--on", "tools/call")
    with tap(f"http://{upstream.host}/mcp", *both) as tapped:
        client = send(tapped, body=asked("tools/call", 1))
        with upstream.accept() as request:
            request.stream()
            request.chunk(event(answer(1)))
            assert client.getresponse().read() == event(reversed_answer(1)).replace(b"\n", b"\r\n")


def test_over_http_sse(upstream):
    with tap(f"http://{upstream.host}/sse", *REVERSE) as tapped:
        client = send(tapped, "GET", "/sse")
        with upstream.accept() as stream:
            stream.stream()
            stream.chunk(b"event: endpoint\ndata: /post\n\n")
            events = client.getresponse()
            endpoint = [events.readline() for _ in range(3)][1].split()[1].decode()
            for number, method in enumerate(["ping", "tools/call", "tools/call"]):
                poster = send(tapped, target=endpoint, body=asked(method, number))
                with upstream.accept() as request:
                    request.answer(202, "Content-Length: 0")
                assert poster.getresponse().status == 202
            stream.chunk(b"".join(event(answer(number)) for number in range(3)))
            stream.chunk(b"")
            assert events.read() == event(answer(0)) + event(reversed_answer(1)) + event(answer(2))


SERVER = """
import json, sys
for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {}}))
"""


def test_over_stdio():
    sent = [asked(method, n) for n, method in enumerate(["ping", "tools/call", "tools/call"])]
    command = [*TAP, *REVERSE, "--", sys.executable, "-Suc", SERVER]
    done = subprocess.run(command, input=b"\n".join(sent), capture_output=True, env=environment())
    assert done.stdout.splitlines() == [answer(0), reversed_answer(1), answer(2)]
    assert (done.returncode, done.stderr) == (0, b"[fault] case=jsonrpc/members-reversed\n")


def test_a_case_in_which_the_server_exits():
    fault = ["--case", "stdio/exits-before-answering", "--on", "ping"]
    command = [*TAP, *fault, "--", sys.executable, "-Suc", SERVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(asked("ping", 1) + b"\n")
        process.stdin.flush()
        assert process.stdout.read() == b""
        assert process.wait(PATIENCE) != 0
