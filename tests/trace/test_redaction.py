"""Credentials stay out of all that is made from a record, and nothing else is touched."""

import stat
import sys

import pytest

from mcp_sub_server.trace import files, records
from mcp_sub_server.trace.log import wire_lines
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import redact_url


def request(target="/mcp", headers=()):
    fields = {"verb": "POST", "target": target, "http": "1.1", "headers": headers}
    return Record(1, 1.5, "request", 7, fields)


def response(*lines):
    head = "\r\n".join(["HTTP/1.1 200 OK", *lines, "", ""])
    return Record(2, 1.5, "out", 7, {"step": "head"}, head.encode("latin-1"))


def shown(record):
    return records.dump("a", [record]).decode() + "\n".join(wire_lines(record))


@pytest.mark.parametrize(
    "name",
    [
        *("token", "%74oken", "access%5Ftoken", "%41PI%2dKEY", "x" * 100 + "token", "apiKey"),
        *("code", "c%6Fde", "authCode", "code_verifier", "key", "sig", "X-Amz-Signature", "pwd"),
    ],
)
def test_a_secret_parameter(name):
    record = request(f"/mcp?a=1&{name}=s3cret&b=2")
    assert record.to_json()["target"] == f"/mcp?a=1&{name}=[redacted]&b=2"
    assert "s3cret" not in shown(record)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:p@ss@host/a@b?c=d@e", "https://[redacted]@host/a@b?c=d@e"),
        ("/cb#access_token=s3cret&a=1", "/cb#access_token=[redacted]&a=1"),
        ("/a?next=%2Fb%3Ftoken%3Ds3cret&a=1", "/a?next=[redacted]&a=1"),
        ("/a?author=me&keyword=token&sessionId=7&encode=1", None),
    ],
)
def test_urls(url, expected):
    assert redact_url(url) == (expected or url)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *[
            (name, "s3cret", "[redacted]")
            for name in ("Authorization", "Proxy-Authorization", "cookie", "Set-Cookie", "X-Auth")
        ],
        ("Ocp-Apim-Subscription-Key", "s3cret", "[redacted]"),
        ("Referer", "http://localhost/?token=s3cret", "http://localhost/?token=[redacted]"),
        ("Location", "//me:s3cret@a/?code=s3cret", "//[redacted]@a/?code=[redacted]"),
        ("WWW-Authenticate", 'Bearer error="invalid_token"', None),
        ("Access-Control-Allow-Credentials", "true", None),
        ("Mcp-Param-Country-Code", "NZ", None),
        ("Mcp-Name", "db://rows?key=1", None),
        ("Accept", "ÿ", None),
    ],
)
def test_headers_in_both_directions(name, value, expected):
    sent = request(headers=[(name.encode(), value.encode("latin-1"))])
    answered = response(f"{name}: {value}", "Vary: Origin")
    assert sent.to_json()["headers"] == [[name, expected or value]]
    assert answered.shown_data == response(f"{name}: {expected or value}", "Vary: Origin").data
    assert "s3cret" not in shown(sent) + shown(answered)


@pytest.mark.parametrize("step", ["endpoint", "raw"])
def test_the_endpoint_event_is_redacted_and_a_message_is_not(step):
    stream = b'event: endpoint\r\ndata: /m?id=1&token=%b\r\n\r\ndata: {"uri":"a://b?token=1"}\n\n'
    record = Record(1, 1.5, "out", 7, {"step": step}, stream % b"s3cret")
    assert record.shown_data == stream % b"[redacted]"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
@pytest.mark.parametrize("exists", [False, True])
def test_only_the_owner_can_read_a_trace_file(tmp_path, exists):
    path = tmp_path / "trace.jsonl"
    if exists:
        path.write_text("an older and longer trace")
        path.chmod(0o644)
    files.write_private(path, b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", 0o600)
