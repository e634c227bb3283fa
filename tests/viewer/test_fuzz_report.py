"""The page that `fuzz --report` writes, in a real browser."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from mcp_sub_server.runner.reports.page import to_page
from mcp_sub_server.runner.reports.results import Report
from mcp_sub_server.runner.reports.wire_log import wire_log
from mcp_sub_server.trace.records import Record
from tests.runner.reports.made_up import report, result, suite

HOSTILE = '"></pre><img src=//elsewhere.example onerror=alert(1)><script>alert(1)</script>'


def test_each_cell_opens_its_log_and_a_clients_text_stays_text(page):
    log = wire_log([Record(2, 0, "output", 0, {"stream": "stdout"}, HOSTILE.encode())], ())
    failed = result("fail", "sse/b", reason=HOSTILE, command=HOSTILE, log=log)
    suites = [
        suite(result("pass"), result("pass", "sse/b")),
        suite(failed, client=HOSTILE),
        suite(client=HOSTILE, control_failure=HOSTILE, control_log=log),
    ]
    page.set_content(to_page(Report(suites, warnings=[HOSTILE], stale=[HOSTILE])))
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    page.get_by_label("Only cases with a fail").check()
    expect(page.locator("td code:visible")).to_have_text(["sse/b"])

    page.locator("td a.fail").click()
    expect(page.locator(".log:visible .cited .data")).to_have_text([HOSTILE])
    page.get_by_role("link", name="Back to the report").click()
    expect(page.locator(".log:visible")).to_have_count(0)


def test_a_problem_leads_to_its_log_where_numbers_and_bytes_are_unambiguous(page):
    data = b"\xef\xbb\xbf" + rb'"\ufeff \r \x00"' + b"\r\x00\xff" + "é".encode()
    records = [Record(2, 0, "fault", 7, {}), Record(3, 0, "out", 7, {"step": "raw"}, data)]
    page.set_content(to_page(report(result("fail", log=wire_log(records, ())))))
    page.locator(".problem").get_by_role("link", name="sse/a").click()

    # "#" always means a record, as in the viewer.
    expect(page.locator(".record > small")).to_have_text(["#2", "#3"])
    expect(page.locator(".record.fault pre")).to_have_text("the fault is injected here, on wire 7")
    # The escapes that are in the text itself are not marked.
    expect(page.locator(".data mark")).to_have_text(["U+FEFF", r"\r", r"\x00", r"\xFF"])
    expect(page.locator(".data")).to_contain_text(r'"\ufeff \r \x00"')


def test_an_open_case_hides_the_report_and_closing_it_gives_the_focus_back(page):
    page.set_content(to_page(report(result("fail", known=True), result("pass", "sse/other"))))
    cell, case = page.locator("td a.fail"), page.locator(".log:visible")
    for close in (lambda: page.keyboard.press("Escape"), case.get_by_text("Back to the").click):
        cell.click()
        expect(case.locator(".grade")).to_have_text("fail (known)")
        page.keyboard.press("ControlOrMeta+a")
        selected = page.evaluate("getSelection().toString()")
        assert ("What is sent." in selected, "sse/other" in selected) == (True, False)
        close()
        expect(case).to_have_count(0)
        expect(cell).to_be_focused()


def test_the_link_to_a_trace_leads_from_the_report_to_its_file(page, tmp_path):
    trace, path = tmp_path / "the traces" / "#1.jsonl", tmp_path / "out" / "report.html"
    page.set_content(to_page(report(result("fail", extra={"trace": str(trace)})), path))
    href = page.locator("dt:text('Whole trace') + dd a").get_attribute("href")
    assert href == "../the%20traces/%231.jsonl"


CONTRAST = """(element) => {
  const luminance = (color) => color.match(/[\\d.]+/g).slice(0, 3).map((value) => value / 255)
    .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4))
    .reduce((sum, value, at) => sum + value * [0.2126, 0.7152, 0.0722][at], 0.05);
  const text = luminance(getComputedStyle(element).color);
  const back = luminance(getComputedStyle(element.closest(".record")).backgroundColor);
  return Math.max(text / back, back / text);
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_tinted_lines_of_a_log_can_be_read(page, scheme):
    records = [Record(2, 0, "fault", 7, {}), Record(3, 0, "deadline", 0, {"seconds": 5})]
    page.emulate_media(color_scheme=scheme)
    page.set_content(to_page(report(result("fail", log=wire_log(records, ())))))
    assert (
        min(text.evaluate(CONTRAST) for text in page.locator(".record :is(pre, small)").all())
        >= 4.5
    )


@pytest.fixture
def folder_url(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_problem_can_be_copied_as_a_bug_report_and_its_script_saved(page, tmp_path, folder_url):
    script = "print('<b>```')\n"
    path = tmp_path / "report.html"
    path.write_text(to_page(report(result("fail", reason=HOSTILE, script=script))), "utf-8")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{folder_url}/report.html")
    page.get_by_role("button", name="Copy as bug report").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("## Lost a message")
    assert f"python\n{script}````" in copied
    with page.expect_download() as download:
        page.get_by_role("link", name="Download repro.py").click()
    assert download.value.path().read_text() == script
