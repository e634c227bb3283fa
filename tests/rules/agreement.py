"""One trace, read in each of the ways that a user has."""

from mcp_sub_server.rules import report
from mcp_sub_server.rules.captures import reader
from mcp_sub_server.rules.engine import findings
from mcp_sub_server.trace.records import dump
from mcp_sub_server.web.viewer import reading


def rules_in(messages, sender):
    return {it["rule"] for each in messages if each["sender"] == sender for it in each["problems"]}


def disagreement(records):
    """None if a verdict, the viewer and `check --json` name the same broken rules."""
    page = reading.read(records)
    rows = [check for row in page["rows"] for check in row.get("checks", ())]
    checked = report.as_json(report.check_capture(reader.read(dump("run", records))))["messages"]
    of_client = {
        "a verdict's findings": {finding.rule for finding in findings(records)},
        "the viewer's findings": {it["rule"] for it in page["findings"] if it["side"] == "client"},
        "the viewer's rows": rules_in(rows, "client"),
        "check": rules_in(checked, "client"),
    }
    of_server = {
        "the viewer's findings": {it["rule"] for it in page["findings"] if it["side"] == "server"},
        "the viewer's rows": rules_in(rows, "server"),
        "check": rules_in(checked, "server"),
    }
    for named in (of_client, of_server):
        if any(rules != named["check"] for rules in named.values()):
            return named
    return None
