"""All that the page shows of one run, made from its records."""

from collections.abc import Sequence

from mcp_sub_server.analysis import levels
from mcp_sub_server.analysis.clients import by_client, events
from mcp_sub_server.analysis.findings import findings
from mcp_sub_server.analysis.verdicts.judge import judge
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.scenarios.review import URI
from mcp_sub_server.trace.records import Record
from mcp_sub_server.web.viewer.rows import rows

MAX_CHECKLISTS = 8


def read(records: Sequence[Record], after: int = 0) -> Json:
    trial = _trial(records)
    return {
        "rows": rows(records, after),
        "trial": trial,
        "checklists": [] if trial else [_checklist(each) for each in _assessments(records)],
        "findings": [finding.to_json() for finding in findings(records)],
    }


def _trial(records: Sequence[Record]) -> Json | None:
    """The fault case that the records name, if any, and the verdict on them."""
    naming = events(records, "trial") or [it for it in records if it.kind == "fault"]
    if not naming:
        return None
    case = naming[-1].fields["case"]
    if naming[-1].kind == "fault" and records[0].kind != "gap":  # an excerpt, without the terms
        return {"case": case}
    verdict = judge(records)
    return {
        "case": case,
        "verdict": verdict.grade,
        "reason": verdict.reason,
        "records": verdict.records,
    }


def _assessments(records: Sequence[Record]) -> list[levels.Assessment]:
    """Of the newest clients, newest first. None for another scenario than the review."""
    uris = [it.fields.get("uri") for it in events(records, "resources/read", "resources/subscribe")]
    if uris and URI not in uris:
        return []
    if events(records, "probe/start"):  # one client, whose output belongs to no wire
        return [levels.assess(records)]
    clients = sorted(by_client(records), key=lambda group: -group[-1].n)[:MAX_CHECKLISTS]
    served = [each for each in map(levels.assess, clients) if each.level]
    served.sort(key=lambda each: each.steps[0].records, reverse=True)
    return served or [levels.assess(records)]


def _checklist(assessment: levels.Assessment) -> Json:
    steps = [{**step.to_json(), "name": levels.STEPS[step.level][1]} for step in assessment.steps]
    return {"client": assessment.client, "level": assessment.level, "steps": steps}
