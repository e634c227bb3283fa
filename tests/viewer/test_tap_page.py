"""The tap's page in a real browser, between real clients and servers that fail."""

import re
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing

import trustme
from playwright.sync_api import expect

from mcp_sub_server.trace import records
from tests.support.server import environment
from tests.tap.support import TAP, Upstream, send, tap
from tests.viewer import upstream
from tests.viewer.support import downloaded, modern, open_file, row, watching

# The official SDK starts the tap as its server. It reads once, and again when it is told to.
HOST = f"""
import sys, anyio
from mcp import Client, StdioServerParameters

async def main():
    async with Client(StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])) as client:
        await client.read_resource("{upstream.WORKS}")
        await anyio.to_thread.run_sync(input)
        await client.read_resource("{upstream.FATAL}")

anyio.run(main)
"""


def card(page, uri):
    return page.locator(".subscription", has_text=uri)


def test_a_tls_upstream_that_is_stale_then_down_and_then_another_that_is_silent(page, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    trace, status = tmp_path / "trace.jsonl", page.locator("#status")
    with ExitStack() as taps:
        with upstream.over_http(tls) as (port, changes):
            url = f"https://127.0.0.1:{port}/mcp"
            tapped = taps.enter_context(tap(url, "--trace", trace, SSL_CERT_FILE=str(trusted)))
            page.goto(tapped.origin)
            with watching(tapped.url, "--no-poll", *upstream.URIS):
                expect(row(page, "resources/read result")).to_have_count(4)
                changes.set()
                expect(card(page, upstream.WORKS)).to_contain_text("It worked")
                expect(card(page, upstream.STALE)).to_contain_text(
                    "First step that failed: the read has new contents"
                )
                expect(card(page, upstream.SILENT)).to_contain_text(
                    "First missing step: the server sends an update"
                )
                expect(card(page, upstream.IGNORED)).to_contain_text("leaves out this URI")
                expect(page.locator("#findings")).to_contain_text("has a step missing")
                expect(page.locator("#summary .card.good")).to_have_count(1)

        modern(tapped.url, "late", "resources/list")
        expect(status).to_have_text("server down")
        expect(page.locator("#server-trouble")).to_contain_text(
            re.compile(r"down since \d\d:\d\d:\d\d: .* Connection refused")
        )
        expect(row(page, "the tap answered 502")).to_contain_text("Connection refused")
        expect(page.locator("#findings")).not_to_contain_text(re.compile("No broken|refused"))
        row(page, "resources/list").last.click()
        expect(page.locator("#detail .verdict")).to_have_text("not delivered")

    silent, same_port = Upstream(), tapped.origin.rpartition(":")[2]
    with (
        silent.listener,
        tap(f"http://{silent.host}/mcp", "--trace", trace, "--port", same_port) as tapped,
        closing(send(tapped, body=b'{"jsonrpc":"2.0","id":1,"method":"ping"}')),
    ):
        expect(page.locator("#run")).to_have_text(f"tap of http://{silent.host}/mcp")
        expect(page.locator("#news")).to_contain_text("This is its new trace")
        expect(status).to_have_text("server silent")

        open_file(page, trace.read_bytes())
        names = [rf"[\d: -]{{19}} · {host} · " for host in (silent.host, f"127.0.0.1:{port}")]
        expect(page.locator("#run option")).to_contain_text(list(map(re.compile, names)))
        expect(page.locator("#run option:checked")).to_contain_text(silent.host)


def test_a_stdio_server_that_exits_under_a_real_host(page, mcp_server):
    server = [sys.executable, upstream.__file__]
    command = [sys.executable, "-c", HOST, *TAP, "--port", "0", "--", *server]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, env=environment()) as host:
        try:
            page.goto(host.stderr.readline().removeprefix("viewer at ").strip())
            expect(page.locator(".only-read")).to_contain_text(upstream.WORKS)
            host.communicate("\n", timeout=60)
        finally:
            host.kill()
    expect(page.locator("#status")).to_have_text("exited")
    expect(page.locator("#server-trouble")).to_contain_text("The server exited with 7")
    expect(page.locator("#offline")).to_be_hidden()
    saved = downloaded(page)
    [kept] = records.load(saved.decode()).values()
    assert [record.n for record in kept] == list(range(1, len(kept) + 1))

    page.goto(mcp_server.origin)
    open_file(page, saved)
    expect(page.locator("#status")).to_have_text("saved")
    page.get_by_label("Problems only").check()
    expect(row(page, "the server exited with 7")).to_be_visible()
