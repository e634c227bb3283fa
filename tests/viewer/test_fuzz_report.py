"""The page that `fuzz --report` writes, in a real browser."""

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
    assert page.locator("img, script").count() == 0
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
