"""Each command runs with made-up credentials, and all that it prints or writes is searched."""

import json
import subprocess
import sys
import urllib.request

import pytest

from mcp_sub_server.drivers import profiles
from mcp_sub_server.probe import matrix_report
from mcp_sub_server.probe.matrix import Row
from mcp_sub_server.trace.redaction import redact
from mcp_sub_server.web.viewer import saved
from tests.support.server import COMMAND, environment, server_process
from tests.support.wire import Http
from tests.tap.support import Upstream, judged, send, tap

# It repeats its arguments and its environment's key, and fails.
TELLTALE = "import os, sys; sys.exit(f'Error: {sys.argv[2]} {os.environ[\"API_KEY\"]} refused')"


def run(folder, *arguments, **variables):
    """Its output, and the text of each file in the folder."""
    done = subprocess.run(
        [*COMMAND, *arguments],
        cwd=folder,
        env=environment(**variables),
        capture_output=True,
        encoding="utf-8",
        timeout=60,
    )
    files = {path.name: path.read_text("utf-8") for path in folder.rglob("*.*")}
    return {"output": done.stdout + done.stderr, **files}


def assert_hidden(texts):
    assert [name for name, text in texts.items() if "S3CRET" in text] == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no env")
def test_fuzz(tmp_path):
    client = ["env", "API_KEY=S3CRETcmd", sys.executable, "-c", TELLTALE, "--token", "S3CRETarg"]
    reports = ["--report", "r.html", "--junit", "j.xml", "--markdown", "m.md", "--traces", "t"]
    texts = run(tmp_path, "fuzz", "--cases", "sse/crlf", "--json", *reports, "--", *client)
    assert len(texts) == 5
    assert all("Error: XXXXXXXXX XXXXXXXXX refused" in text for text in texts.values())
    assert "API_KEY=[redacted]" in texts["r.html"]
    assert_hidden(texts)


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_probe(tmp_path, form):
    client = [sys.executable, "-c", TELLTALE, "--token", "S3CRETarg"]
    arguments = ["probe", *form, "--trace", "t.jsonl", "--", *client]
    texts = run(tmp_path, *arguments, API_KEY="S3CRETenv")
    assert all(
        "Error: XXXXXXXXX XXXXXXXXX refused" in texts[name] for name in ("output", "t.jsonl")
    )
    assert_hidden(texts)


def test_serve_watch_and_audit_on_a_private_path(tmp_path):
    with server_process("--path", "/s/S3CRETpath/mcp", "--token", "S3CRETtoken") as server:
        options = [f"{server.origin}/s/S3CRETpath/mcp", "--token", "S3CRETtoken", "--timeout", "30"]
        texts = run(tmp_path, "watch", *options, "--until", "status", "--trace", "w.jsonl")
        assert '"target":"/X/XXXXXXXXXX/mcp"' in texts["w.jsonl"]
        assert_hidden(texts)
        options += ["--uri", "a://S3CRETtoken", "--tool", "a", "--settle", "0.01"]
        texts = run(tmp_path, "audit", *options, "--json", "--junit", "j.xml", "--trace", "a.jsonl")
    assert '"uri": "a://XXXXXXXXXXX"' in texts["output"]
    assert_hidden(texts)
    assert not [checked for checked in judged(tmp_path / "w.jsonl") if checked.problems]


def test_the_log_and_the_control_api_of_serve():
    with server_process("--wire") as server:
        client = Http(server.url, headers={"X-GitHub-PAT": "S3CRETpat"})
        client.error("tools/call", name="S3CRETpat", arguments={"password": "S3CRETpw"})
        server.wait_for_line("by server")
        texts = {"log": "\n".join(server.lines), "api": json.dumps(server.control.default.trace())}
    assert all("password" in text for text in texts.values())
    assert_hidden(texts)


def test_a_tapped_server_that_repeats_the_token(tmp_path):
    upstream, trace = Upstream(), tmp_path / "trace.jsonl"
    call = b'{"jsonrpc":"2.0","id":1,"method":"a","params":{"api_key":"S3CRETkey"}}'
    error = b'{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"S3CRETaaa111 S3CRETkey"}}'
    url = f"http://{upstream.host}/s/S3CRETpath/mcp"
    with upstream.listener, tap(url, "--wire", "--trace", trace) as tapped:
        client = send(
            tapped, "POST", "/mcp?pat=S3CRETpat", call, Authorization="Bearer S3CRETaaa111"
        )
        with upstream.accept() as request:
            assert request.line == "POST /s/S3CRETpath/mcp?pat=S3CRETpat HTTP/1.1"
            assert request.body == call
            challenge = 'WWW-Authenticate: Bearer error_description="S3CRETaaa111"'
            request.answer(401, challenge, f"Content-Length: {len(error)}", body=error)
        assert client.getresponse().read() == error
        tapped.wait_for_line("by server")
        texts = {"log": "\n".join(tapped.lines)}
        for path in ("start", "runs/tap/feed", "runs/tap/trace"):
            with urllib.request.urlopen(f"{tapped.origin}/viewer/api/{path}") as page:
                texts[path] = page.read().decode()
    assert_hidden({**texts, "trace": trace.read_text("utf-8")})
    assert judged(trace)[-1].value["error"]["message"] == "XXXXXXXXXXXX XXXXXXXXX"


def test_an_error_message(tmp_path):
    texts = run(tmp_path, "watch", "no-such-program --token S3CRETarg")
    assert "no-such-program" in texts["output"]
    assert_hidden(texts)


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_check(tmp_path, form):
    params = {"name": "a", "arguments": ["S3CRETpw"], "_meta": {"password": "S3CRETpw"}}
    frame = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    (tmp_path / "log").write_text(json.dumps(frame))
    texts = run(tmp_path, "check", *form, "--revision", "2025-11-25", "log")
    assert "XXXXXXXX" in texts["output"]
    assert_hidden(texts)


def test_the_page_of_a_file():
    params = {"name": "S3CRETview", "arguments": {"password": "S3CRETview"}, "_meta": "S3CRETview"}
    frame = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    page = json.dumps(saved.read(json.dumps(frame).encode()))
    assert "XXXXXXXXXX" in page
    assert_hidden({"page": page})


def test_watch_lets_no_text_reorder_the_terminal(tmp_path, new_run):
    url = new_run("review", initial_status="a\u202eb\u2066c\u200dd").url
    texts = run(tmp_path, "watch", url, "--until", "status", "--timeout", "30")
    assert "a\\u202eb\\u2066c\u200dd" in texts["output"]


def test_matrix_hides_what_a_client_printed():
    redact(b'{"password":"S3CRETmatrix"}')
    row = Row(
        profiles.find("codex"), status="failed", output=["no S3CRETmatrix"], notes=["S3CRETmatrix"]
    )
    texts = {"json": json.dumps(matrix_report.to_json([row], "", {}))}
    texts["markdown"] = matrix_report.to_markdown([row])
    assert all("no XXXXXXXXXXXX" in text for text in texts.values())
    assert_hidden(texts)
