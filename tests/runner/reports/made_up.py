"""Results that no client earned, for the tests of the reports."""

from mcp_sub_server.grading.verdict import Verdict
from mcp_sub_server.runner.reports.results import Report, Result, Suite

OUTCOME_OF = {"pass": "coped", "tolerated": "acted", "fragile": "hung", "fail": "lost a message"}


def result(grade, case="sse/a", *, reason="why", outcome=None, point="the update", **more):
    outcome = outcome or OUTCOME_OF.get(grade, "unknown")
    verdict = Verdict(grade, reason, (2,), outcome, point, "It prints the text.")
    more.setdefault("command", f"mcp-sub-server fuzz --cases {case} -- client")
    more.setdefault("revision", "2026-07-28")
    return Result(case, "legal", "What is sent.", "sse.fields", verdict, **more)


def suite(*results, client="one", revision="2026-07-28", **more):
    return Suite(client, revision, "stdio", results=list(results), **more)


def report(*results, **more):
    return Report([suite(*results)], **more)
