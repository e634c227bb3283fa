"""The page that `fuzz --report` writes, in a real browser."""

from playwright.sync_api import expect

from mcp_sub_server.analysis.verdicts.judge import Verdict
from mcp_sub_server.fuzz.reports.page import to_page
from mcp_sub_server.fuzz.reports.results import Result

HOSTILE = '"></pre><img src=//elsewhere.example onerror=alert(1)><script>alert(1)</script>'


def result(case, client, grade):
    verdict, log = Verdict(grade, HOSTILE, (2,)), [(1, "request", "POST"), (2, "output", HOSTILE)]
    where = ("2026-07-28", "stdio")
    return Result(case, "legal", "What.", "sse.fields", client, *where, verdict, HOSTILE, log=log)


def test_each_cell_opens_its_log_and_a_clients_text_stays_text(page):
    results = [
        result("sse/a", "good", "pass"),
        result("sse/b", "good", "pass"),
        result("sse/b", HOSTILE, "fail"),
    ]
    page.set_content(to_page(results, [(HOSTILE, HOSTILE)]))
    assert page.locator("img, script").count() == 0
    page.get_by_label("Only cases with a fail").check()
    expect(page.locator("td code:visible")).to_have_text(["sse/b"])

    page.locator("td a.fail").click()
    expect(page.locator(".log:visible .cited pre")).to_have_text([HOSTILE])
    page.get_by_role("link", name="Back to the table").click()
    expect(page.locator(".log:visible")).to_have_count(0)
