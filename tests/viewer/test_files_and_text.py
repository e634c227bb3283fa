"""Saved traces in a real browser, and text that tries to be more than text."""

import orjson
from playwright.sync_api import expect

from mcp_sub_server.trace import records
from tests.viewer.support import flood, initialize, open_file, piped, post, row, type_into, viewing

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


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
    expect(live.locator("#level")).to_have_text("level 1 of 6")
    assert live.locator(".row").all_text_contents() == seen

    open_file(live, b"hello", "notes.txt")
    expect(live.locator("#toast")).to_contain_text("Cannot read notes.txt: it holds no frames")
    assert live.locator(".row").all_text_contents() == seen


def test_view_shows_a_long_trace_with_a_screenful_of_rows(page, tmp_path):
    (tmp_path / "long.jsonl").write_bytes(flood(1000))
    with viewing(page, tmp_path / "long.jsonl"):
        expect(page.locator("#shown")).to_have_text("1,000 of 1,000 records")
        expect(page.locator("#run option:checked")).to_have_text("long.jsonl")
        expect(page.locator(".row").first).to_contain_text("subscriptions/listen")
        page.locator(".row").first.click()
        page.keyboard.press("End")
        expect(page.locator("#record-1000")).to_be_in_viewport()
        expect(page.locator("#record-1000")).to_contain_text("for #1")
        assert page.locator(".row").count() < 70
        # Rows are added and removed one by one, and must stay in order and in place.
        page.locator("#scroller").hover()
        page.mouse.wheel(0, -400)
        expect(page.locator("#record-999")).to_have_count(0)
        places = page.locator(".row").evaluate_all(
            "rows => rows.map(row => [+row.dataset.n, row.offsetTop / row.offsetHeight + 1])"
        )
        assert places == [[n, n] for n in [*range(places[0][0], places[-2][0] + 1), 1000]]
        type_into(page.get_by_label("Filter"), "status/777.")
        expect(page.locator(".row .number")).to_have_text(["777"])


def test_what_a_client_sends_stays_text(live, run):
    post(run.url, initialize(f"{MARKUP}\u202e\u200b"), Via=MARKUP)
    post(run.url, {"jsonrpc": "2.0", "id": MARKUP, "method": MARKUP, "params": {MARKUP: 1}})
    post(run.url, b"\xff\x1b[2J\t" + MARKUP.encode())
    expect(row(live, MARKUP)).to_have_count(1)
    expect(live.locator("#client")).to_contain_text(f"{MARKUP}<U+202E><U+200B>")

    row(live, "not JSON").click()
    expect(live.locator(".bytes").first).to_contain_text(f"\\xFF\\x1B[2J\\t{MARKUP}")
    row(live, "initialize").click()
    expect(live.locator(".json .invisible")).to_have_text(["U+202E", "U+200B"])
    expect(live.locator(".bytes").first).to_contain_text(f"Via: {MARKUP}\\r\\n")
    live.get_by_label("Every record").check()
    live.keyboard.press("Tab")
    live.keyboard.press("Home")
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
    expect(live.locator("#case")).to_contain_text(MARKUP)
    expect(live.locator(".row")).to_have_count(len(entries))
    for each in live.locator(".row").all():
        each.click()
        expect(live.locator("#detail")).to_contain_text("<img src=x")
        assert live.locator("main img, main script, main a").count() == 0


def test_a_trace_with_a_cut_last_line_is_shown_with_a_warning(live):
    open_file(live, flood(5)[:-20])
    expect(live.locator(".row")).to_have_count(4)
    expect(live.locator("#warnings")).to_contain_text("line 6", use_inner_text=True)
    open_file(live, flood(5))
    expect(live.locator("#warnings")).to_be_hidden()


def test_a_log_is_shown_by_its_lines(live):
    request = orjson.dumps(initialize("editor")).decode()
    result = {"protocolVersion": "2025-11-25", "capabilities": {"resources": None}}
    result["serverInfo"] = {"name": "theirs", "version": "1"}
    response = orjson.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).decode()
    log = f"starting\n[editor -> server] {request}\nwaiting\n[server -> editor] {response}\n"
    open_file(live, log.encode(), "output.log")
    expect(live.locator(".row .title")).to_have_text(["initialize", "initialize result"])
    expect(live.locator(".row .time")).to_have_text(["2", "4"])
    expect(live.locator("#findings .bad")).to_contain_text("by the server")
    expect(live.locator("#checklist")).to_be_hidden()


def test_a_har_is_shown_without_its_credentials(live):
    def headers(**named):
        return [{"name": name.replace("_", "-"), "value": it} for name, it in named.items()]

    request = {
        "method": "POST",
        "url": "https://theirs.example/mcp?api_key=s3cret",
        "headers": headers(Authorization="Bearer s3cret", Content_Type="application/json"),
        "postData": {"text": '{"jsonrpc":"2.0","id":1,"method":"ping"}'},
    }
    response = {
        "status": 200,
        "headers": headers(Set_Cookie="s3cret", Content_Type="application/json"),
        "content": {"text": '{"jsonrpc":"2.0","id":1,"result":{}}'},
    }
    open_file(
        live, orjson.dumps({"log": {"entries": [{"request": request, "response": response}]}})
    )
    row(live, "ping").click()
    detail = live.locator("#detail")
    expect(detail).to_contain_text("Set-Cookie: [redacted]")
    expect(detail).to_contain_text("No curl command: the request went to another server.")
    assert "s3cret" not in live.locator("body").text_content()


def test_a_pasted_log_opens_unfiltered_and_a_reload_says_that_it_is_closed(live):
    type_into(live.get_by_label("Filter"), "nothing-has-this")
    log = "\n".join(orjson.dumps(initialize("long " * 2000, n)).decode() for n in (1, 2))
    live.evaluate("log => navigator.clipboard.writeText(log)", log)
    live.locator("h1").click()
    live.keyboard.press("ControlOrMeta+v")
    expect(live.locator("#run option:checked")).to_have_text("pasted text")
    expect(row(live, "initialize")).to_have_count(2)

    detail = live.locator("#detail")
    live.locator(".row").first.click()
    detail.hover()
    live.mouse.wheel(0, 500)
    expect(detail.locator("h2")).not_to_be_in_viewport()
    live.locator(".row").last.click()
    expect(detail.locator("h2")).to_be_in_viewport()

    live.reload()
    expect(live.locator("#news")).to_contain_text("The reload closed pasted text")
