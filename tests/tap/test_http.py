"""What passes through a tap over HTTP, byte by byte, and what does not."""

import gzip
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
import urllib.request

import psutil
import pytest

from mcp_sub_server.tap.http import EndpointRewriter
from mcp_sub_server.trace import records
from tests.support.outside import program
from tests.support.server import environment
from tests.tap.support import TAP, Upstream, send, tap

JSON = "Content-Type: application/json"


@pytest.fixture(scope="module")
def upstream():
    made = Upstream()
    with made.listener:
        yield made


@pytest.fixture(scope="module")
def tapped(upstream):
    with tap(f"http://{upstream.host}/their/path?a=%2f") as process:
        yield process


def test_a_request_and_its_answer_pass_unchanged(upstream, tapped):
    asked, answered = b' {"odd" : 1.0}\xff', gzip.compress(b"{}")
    sent = {"Mcp-Session-Id": "s", "Authorization": "Bearer t", "Accept-Encoding": "gzip"}
    client = send(tapped, "POST", "/mcp?b=%2f", asked, **sent, Connection="X-Hop", X_Hop="1")
    with upstream.accept() as request:
        assert (request.line, request.body) == ("POST /their/path?a=%2f&b=%2f HTTP/1.1", asked)
        assert request.headers == {"Host": upstream.host, **sent, "Content-Length": "15"}
        headers = [
            ("mcp-session-id", "é"),
            *[("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Date", "then")],
            *[("Content-Encoding", "gzip"), ("Content-Length", str(len(answered)))],
        ]
        request.answer(418, *(f"{name}: {value}" for name, value in headers), body=answered)
    response = client.getresponse()
    got = [(name, value.encode("latin-1").decode()) for name, value in response.getheaders()]
    assert (response.status, got, response.read()) == (418, headers, answered)

    client = send(tapped, "DELETE")
    with upstream.accept() as request:
        assert "Cookie" not in request.headers  # the tap keeps none of its own
        request.answer(204)
    assert client.getresponse().status == 204


def test_the_head_and_each_part_of_an_event_pass_at_once(upstream, tapped):
    client = send(tapped)
    with upstream.accept() as request:
        request.stream()
        response = client.getresponse()
        for part in (b"data: {", b"}\r\n\r\n", b": still here\n"):
            request.chunk(part)
            assert response.read(len(part)) == part
        request.chunk(b"")
        assert response.read() == b""


@pytest.mark.parametrize(
    ("framing", "body"),
    [("Transfer-Encoding: chunked", b"4\r\nlast\r\n"), ("Content-Length: 9", b"last")],
)
def test_a_body_that_breaks_off_does_so_for_the_client_too(upstream, tapped, framing, body):
    client = send(tapped)
    with upstream.accept() as request:
        request.answer(200, framing, body=body)
    with pytest.raises(http.client.IncompleteRead) as cut:
        client.getresponse().read()
    assert cut.value.partial == b"last"


def test_a_malformed_chunk_ends_the_stream(upstream, tapped):
    client = send(tapped)
    with upstream.accept() as request:
        request.stream()
        response = client.getresponse()
        request.socket.sendall(b"not a size\r\n")
        with pytest.raises(http.client.IncompleteRead):
            response.read()


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_disconnect_reaches_the_upstream(upstream, tapped, has_begun):
    client = send(tapped)
    with upstream.accept() as request:
        if has_begun:
            request.stream()
            client.getresponse()
        client.close()
        assert request.socket.recv(1) == b""


def test_header_bytes_that_are_not_ascii_pass_unchanged(upstream, tapped):
    client = send(tapped, X_Latin=b"caf\xe9", X_Utf8="café".encode())
    with upstream.accept() as request:
        got = [request.headers[name].encode("latin-1") for name in ("X-Latin", "X-Utf8")]
        assert got == [b"caf\xe9", "café".encode()]
        request.socket.sendall(b"HTTP/1.1 204 X\r\nConnection: close\r\nX-Latin: caf\xe9\r\n\r\n")
    assert client.getresponse().headers["X-Latin"] == "caf\xe9"


@pytest.mark.parametrize("verb", ["GET", "POST"])
@pytest.mark.parametrize("is_answered", [True, False])
def test_the_upstream_decides_what_a_half_close_means(upstream, tapped, verb, is_answered):
    client = send(tapped, verb)
    client.sock.shutdown(socket.SHUT_WR)
    with upstream.accept() as request:
        assert request.socket.recv(1) == b""
        if is_answered:
            request.answer(200, "Content-Length: 2", body=b"{}")
    with client.sock, client.sock.makefile("rb") as reader:
        reply = reader.read()
    assert reply.endswith(b"\r\n\r\n{}") if is_answered else reply == b""


@pytest.mark.parametrize("sent", [b"", b"POST /mcp HT", b"POST /mcp HTTP/1.1\r\n%b\r\n\r\n{"])
def test_a_half_close_within_a_request_is_a_disconnect(tapped, sent):
    host, port = tapped.origin.removeprefix("http://").split(":")
    with socket.create_connection((host, port), timeout=10) as client:
        client.sendall(sent.replace(b"%b", b"Host: 127.0.0.1\r\nContent-Length: 2"))
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""


def test_a_slow_reader_slows_the_upstream(upstream, tapped):
    client, block, sent = send(tapped), b"x" * 2**16, 0
    memory = psutil.Process(tapped.process.pid).memory_info
    before = memory().rss
    with upstream.accept() as request:
        request.answer(200)
        request.socket.settimeout(0.5)
        with pytest.raises(TimeoutError):
            while sent < 2**28:
                sent += request.socket.send(block)
        assert memory().rss - before < 2**25
    assert len(client.getresponse().read()) == sent


def test_a_redirect_is_left_to_the_client(upstream, tapped):
    client, location = send(tapped), f"http://{upstream.host}/moved?token=s3cret"
    with upstream.accept() as request:
        request.answer(307, f"Location: {location}", "Content-Length: 0")
    response = client.getresponse()
    assert (response.status, response.headers["Location"]) == (307, location)
    assert "/moved?token=[redacted]" in tapped.wait_for_line("[hint] the upstream redirects")


def test_only_the_upstream_s_url_can_be_reached(upstream, tapped):
    other = Upstream()
    refused = [
        (403, send(tapped, Host="evil.example")),
        (403, send(tapped, Origin="http://evil.example")),
        (403, send(tapped, "GET", "/", Host="evil.example")),
        (404, send(tapped, target="/their/other")),
        (404, send(tapped, target="/mcp/../other")),
        (404, send(tapped, target="/messages?session=guess")),
    ]
    assert [client.getresponse().status for _, client in refused] == [it for it, _ in refused]
    client = send(tapped, target=f"http://{other.host}/mcp")  # as to a proxy
    with other.listener, upstream.accept() as request:
        assert (request.line.split()[1], request.headers["Host"]) == (
            "/their/path?a=%2f",
            upstream.host,
        )
        request.answer(204)
    assert client.getresponse().status == 204


def test_http_sse_posts_go_where_the_endpoint_event_says(upstream, tapped):
    client = send(tapped, "GET", "/sse", Accept_Encoding="gzip")
    with upstream.accept() as stream:
        assert stream.headers["Accept-Encoding"] == "identity"
        stream.stream()
        stream.chunk(b"event: endpoint\r\ndata: post?id=a%2fb\r\n\r\n")
        events = client.getresponse()
        assert events.readline() == b"event: endpoint\r\n"
        endpoint = events.readline().decode().removeprefix("data: ").strip()
        poster = send(tapped, target=endpoint)
        with upstream.accept() as request:
            assert request.line == "POST /their/post?id=a%2fb HTTP/1.1"
            request.answer(202, "Content-Length: 0")
        assert poster.getresponse().status == 202
        stream.chunk(b"")
        assert events.read() == b"\r\n"
    assert send(tapped, target=endpoint).getresponse().status == 404


def test_an_endpoint_on_another_origin_is_not_adopted(upstream, tapped):
    client, event = send(tapped, "GET"), b"event: endpoint\ndata: http://127.0.0.1:1/post\n\n"
    with upstream.accept() as stream:
        stream.stream()
        stream.chunk(event)
        stream.chunk(b"")
        assert client.getresponse().read() == event
    tapped.wait_for_line("is on another origin")


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_the_endpoint_is_rewritten_wherever_the_stream_is_cut(end):
    stream = b': hi\n\ndata: "/e"\n\ndata:%b\nevent: endpoint\n\ndata: {"a":"/e"'.replace(
        b"\n", end
    )
    theirs = stream % b"/e"
    for cut in range(len(theirs)):
        rewriter = EndpointRewriter({"/e": "/ours"}.get)
        assert rewriter.feed(theirs[:cut]) + rewriter.feed(theirs[cut:]) == stream % b"/ours"


@pytest.mark.parametrize("verb", ["POST", "GET", "DELETE"])
def test_an_upstream_that_gives_no_answer_is_not_asked_again(upstream, tapped, verb):
    client = send(tapped, verb)
    with upstream.accept():
        pass
    response = client.getresponse()
    assert (response.status, response.headers["X-Content-Type-Options"]) == (502, "nosniff")
    assert response.read().endswith(b"it closed the connection\n")


def test_an_upstream_that_is_down():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"
        with tap(url) as tapped:
            assert send(tapped).getresponse().status == 502
            line = tapped.wait_for_line("[error]")
    assert line.startswith(f"[error] 502: no answer from {url}: ")
    assert "refused" in line


def test_credentials_reach_the_upstream_and_nothing_else(upstream, tmp_path):
    trace = tmp_path / "trace.jsonl"
    url = f"http://me:s3cret@{upstream.host}/mcp?key=s3cret"
    with tap(url, "--wire", "--trace", trace) as tapped:
        client = send(tapped, "GET", "/mcp?%74oken=s3cret", Cookie="s3cret")
        with upstream.accept() as request:
            assert request.line == "GET /mcp?key=s3cret&%74oken=s3cret HTTP/1.1"
            assert request.headers["Authorization"] == "Basic bWU6czNjcmV0"
            request.stream("Set-Cookie: s3cret")
            request.chunk(b"event: endpoint\ndata: /post?token=s3cret\n\n")
            request.chunk(b"")
        client.getresponse().read()
        client = send(tapped, Authorization="Bearer s3cret")
        with upstream.accept() as request:
            assert request.headers["Authorization"] == "Bearer s3cret"
            request.socket.sendall(b"not HTTP\r\n\r\n")
        shown = [client.getresponse().read().decode()]
        tapped.wait_for_line("[error] 502")
        for path in ("start", "runs/tap/feed", "runs/tap/trace"):
            with urllib.request.urlopen(f"{tapped.origin}/viewer/api/{path}") as page:
                shown.append(page.read().decode())
    for text in (*shown, "\n".join(tapped.lines), trace.read_text()):
        assert "[redacted]" in text
        assert "s3cret" not in text
    assert "close" in [json.loads(line).get("kind") for line in trace.read_text().splitlines()]
    assert sys.platform == "win32" or trace.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_does_not_break_the_conversation(upstream):
    with tap(f"http://{upstream.host}/mcp", "--trace", "/dev/full") as tapped:
        client = send(tapped)
        with upstream.accept() as request:
            request.answer(200, JSON, body=b"{}")
        assert client.getresponse().read() == b"{}"


def test_tls_is_checked(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *make.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure = Upstream(context)
    with secure.listener:
        with tap(f"https://{secure.host}/mcp") as tapped:
            client = send(tapped)
            with pytest.raises(OSError):
                secure.accept()
            assert client.getresponse().status == 502
            assert "its certificate is not trusted" in tapped.wait_for_line("[error]")
        with tap(f"https://{secure.host}/mcp", SSL_CERT_FILE=str(certificate)) as tapped:
            client = send(tapped)
            with secure.accept() as request:
                request.answer(200, JSON, "Content-Length: 2", body=b"{}")
                assert client.getresponse().read() == b"{}"
            client = send(tapped)
            with secure.accept() as request:
                client.close()
                assert request.socket.recv(1) == b""


def test_a_client_that_leaves_before_the_answer_is_recorded_as_leaving(upstream, tmp_path):
    trace = tmp_path / "trace.jsonl"
    with tap(f"http://{upstream.host}/mcp", "--trace", trace) as tapped:
        client = send(tapped)
        client.sock.shutdown(socket.SHUT_WR)
        with upstream.accept() as request:
            assert request.socket.recv(1) == b""
        with pytest.raises(http.client.RemoteDisconnected):
            client.getresponse()
    [run] = records.load(trace.read_text("utf-8")).values()
    kinds = [record.kind for record in run if record.kind != "finding"]
    assert (run[0].fields["event"], kinds[1:]) == ("tap/start", ["request", "close"])
    assert {"how": "disconnect", "by": "client"} in [record.fields for record in run]


def test_a_busy_port_is_an_error_that_spares_the_trace_file(upstream, tmp_path):
    trace = tmp_path / "trace.jsonl"
    trace.write_text("another tap's")
    port = upstream.host.partition(":")[2]
    command = [*TAP, f"http://{upstream.host}/mcp", "--port", port, "--trace", trace]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (done.returncode, trace.read_text()) == (1, "another tap's")
    assert done.stderr.startswith(f"error: cannot listen on port {port}: ")
