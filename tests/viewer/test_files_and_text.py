"""Saved traces in a real browser, and text that tries to be more than text."""

import base64
import subprocess

import orjson
import pytest
from playwright.sync_api import expect

from mcp_sub_server.trace import records
from mcp_sub_server.trace.records import Record
from tests.support import outside
from tests.support.server import COMMAND, environment
from tests.viewer.support import copied_curl, flood, initialize, open_file, piped, post, row, send

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
SHELL = "'; touch made; '$(touch made)`touch made`\\'\\\\ %s !! \"$HOME\""


def test_a_download_opens_again_as_it_was(live, run):
    post(run.url, initialize("saved"))
    expect(live.locator(".row")).to_have_count(2)
    live.get_by_label("Every record").check()
    expect(live.locator(".row")).to_have_count(len(run.trace()))
    seen = live.locator(".row").all_text_contents()
    with live.expect_download() as download:
        live.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == f"trace-{run.id}.jsonl"

    open_file(live, download.value.path().read_bytes())
    expect(live.locator("#status")).to_have_text("saved")
    expect(live.locator("#controls")).to_be_hidden()
    expect(live.locator("#level")).to_have_text("level 1 of 7")
    assert live.locator(".row").all_text_contents() == seen

    open_file(live, b"hello", "notes.txt")
    expect(live.locator("#toast")).to_contain_text("Cannot read notes.txt: line 1 is not a trace")
    assert live.locator(".row").all_text_contents() == seen


def test_view_shows_a_long_trace_with_a_screenful_of_rows(page, tmp_path):
    (tmp_path / "long.jsonl").write_bytes(flood(1000))
    command = [*COMMAND, "view", tmp_path / "long.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as process:
        try:
            page.goto(process.stdout.readline().removeprefix("viewer at ").strip())
            expect(page.locator("#shown")).to_have_text("1,000 of 1,000 records")
            expect(page.locator("#run option:checked")).to_have_text("default · long.jsonl")
            expect(page.locator(".row").first).to_contain_text("subscriptions/listen")
            page.locator("#scroller").press("End")
            expect(page.locator("#record-1000")).to_be_in_viewport()
            expect(page.locator("#record-1000")).to_contain_text("for #1")
            assert page.locator(".row").count() < 70
            # Rows are added and removed one by one, and must stay in order and in place.
            page.locator("#scroller").evaluate("scroller => scroller.scrollBy(0, -400)")
            expect(page.locator("#record-1000")).to_have_count(0)
            places = page.locator(".row").evaluate_all(
                "rows => rows.map(row => [+row.dataset.n, row.offsetTop / row.offsetHeight + 1])"
            )
            assert places == [[n, n] for n in range(places[0][0], places[-1][0] + 1)]
            page.get_by_label("Filter").fill("status/777.")
            expect(page.locator(".row .number")).to_have_text(["777"])
        finally:
            process.terminate()


def test_what_a_client_sends_stays_text(live, run):
    post(run.url, initialize(f"{MARKUP}\u202e\u200b"), **{"X-Note": MARKUP})
    post(run.url, {"jsonrpc": "2.0", "id": MARKUP, "method": MARKUP, "params": {MARKUP: 1}})
    post(run.url, b"\xff\x1b[2J\t" + MARKUP.encode())
    expect(row(live, MARKUP)).to_have_count(1)
    expect(live.locator("#client")).to_contain_text(f"{MARKUP}<U+202E><U+200B>")

    row(live, "not JSON").click()
    expect(live.locator(".bytes").first).to_contain_text(f"\\xFF\\x1B[2J\\t{MARKUP}")
    row(live, "initialize").click()
    expect(live.locator(".json .invisible")).to_have_text(["U+202E", "U+200B"])
    expect(live.locator(".bytes").first).to_contain_text(f"X-Note: {MARKUP}\\r\\n")
    live.get_by_label("Every record").check()
    live.locator("#scroller").press("Home")
    for _ in run.trace():
        assert live.locator("main img, main script").count() == 0
        assert "\u202e" not in live.locator("body").text_content()
        live.keyboard.press("ArrowDown")
    assert live.title() == "mcp-sub-server"


def test_what_a_file_holds_stays_text(live):
    link = "javascript:document.title=1"
    entries = [
        ("finding", {"rule": link, "level": MARKUP, "detail": MARKUP, "link": link}),
        ("fault", {"case": MARKUP}),
        ("output", {"stream": MARKUP}),
        ("close", {"by": "a b", "how": MARKUP}),
        (MARKUP, {MARKUP: MARKUP}),
    ]
    open_file(live, records.dump(MARKUP, piped(*entries)), f"{MARKUP[:10]}.jsonl")
    expect(live.locator("#findings")).to_contain_text(MARKUP)
    expect(live.locator(".row")).to_have_count(len(entries))
    for each in live.locator(".row").all():
        each.click()
        expect(live.locator("#detail")).to_contain_text("<img src=x")
        assert live.locator("main img, main script, main a").count() == 0


def run_in_shell(command, folder):
    outside.program("curl")
    assert all(" " <= character <= "~" or character == "\n" for character in command)
    variables = environment(no_proxy="*", CURL_HOME=str(folder))
    shell = [outside.program("sh")]
    subprocess.run(shell, input=command.encode(), cwd=folder, env=variables, check=True, timeout=30)
    assert not list(folder.iterdir())


def requests_of(run):
    """Each as the server saw it, but for the headers that are curl's own business."""
    return [
        (
            it["verb"],
            it["target"],
            {k: v for k, v in it["headers"] if k not in ("User-Agent", "Content-Length")},
            it.get("text") or base64.b64decode(it.get("base64", "")),
        )
        for it in run.trace()
        if it["kind"] == "request"
    ]


def test_curl_sends_the_same_request_again(live, run, tmp_path):
    bodies = [
        orjson.dumps(initialize(SHELL)),
        orjson.dumps(initialize(f"{SHELL} é \u202e"), option=orjson.OPT_INDENT_2) + b"\n",
        b"-\x00\xff\r\n\x1b[201~ touch made\n",
        b"@made",
        orjson.dumps(initialize("long" * 50_000)),
        None,
    ]
    headers = {"X-Shell": SHELL, "X-Latin": f"{SHELL} \xe9", "X-Empty": ""}
    for count, body in enumerate(bodies):
        send("POST" if body else "DELETE", f"{run.url}?a=[1-2]{{b,c}}'$(touch)", body, headers)
        live.locator(".from-client").nth(2 * count).click()
        run_in_shell(copied_curl(live), tmp_path)
        *_, first, again = requests_of(run)
        assert again == first
    assert len(requests_of(run)) == 2 * len(bodies)


@pytest.mark.parametrize("start", ["http://elsewhere.invalid", "@elsewhere.invalid"])
def test_curl_from_a_file_goes_to_this_server_and_reads_no_file(live, run, mcp_server, start):
    headers = [("@secrets", "x"), ("Host", "elsewhere.invalid"), ("A", "b\r\nC: d")]
    fields = {"verb": "GET; touch made", "target": f"{start}/mcp", "http": "1.1"}
    open_file(live, records.dump("a", [Record(1, 0, "request", 1, fields | {"headers": headers})]))
    live.locator(".row").click()
    path = "/mcp" if "//" in start else f"/{start}/mcp"
    assert copied_curl(live).split(" \\\n  ") == [
        f"curl -siN -X 'GETtouchmade' '{mcp_server.origin}{path}'",
        "-H 'A: b  C: d'",
        "-H 'Accept:'",
    ]
