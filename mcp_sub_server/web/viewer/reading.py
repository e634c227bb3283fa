"""All that the page shows of one trace, as the decoder and the rule engine give it."""

from collections.abc import Sequence

from mcp_sub_server.probe import levels
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.rules.clients import events, first_number
from mcp_sub_server.rules.engine import check_trace, findings_in
from mcp_sub_server.rules.messages import SIDES, CheckedMessage
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import redact_value
from mcp_sub_server.web.viewer import clients
from mcp_sub_server.web.viewer.rows import rows
from mcp_sub_server.web.viewer.verdict import case_and_verdict, finding_of

MAX_CLIENTS = 50


def read(records: Sequence[Record], after: int = 0) -> Json:
    """As `describe`, for a trace that is complete."""
    return describe(records, check_trace(records), after)


def describe(records: Sequence[Record], checks: Sequence[CheckedMessage], after: int) -> Json:
    """The rows beyond the record `after`, and the summary of the whole trace."""
    # The tap and the readers of logs record bytes, but not what a server made of them.
    of_our_server = bool(events(records, *levels.SERVED, "client", "probe/start", "trial/watched"))
    if events(records, "trial"):
        found = clients.one_for_each_trial(records)
    elif of_our_server:
        found = clients.as_the_server_saw_them(records)
    else:
        found = clients.as_their_messages_show(records, checks)
    trial = case_and_verdict(records)
    broken = [
        {**finding.to_json(), "side": side, "revision": finding.revision and finding.revision.name}
        for side in (*SIDES, None)  # a log may not say who sent a message
        for finding in findings_in(checks, side)
    ]
    revision = next((each.revision.name for each in reversed(checks) if each.revision), None)
    broken += finding_of(trial["verdict"], broken, revision)
    new_rows = rows(records, checks, after, of_our_server=of_our_server)
    _name_clients(new_rows, found)
    summary = {
        "revision": revision,
        "of_our_server": of_our_server,
        "is_review": of_our_server and not trial["case"] and _may_be_of_the_review(records),
        **trial,
        "findings": broken,
        "checked": _counts(records, checks),
        "flagged": _flagged(checks),
        "cited": [n for citing in (*broken, trial["verdict"]) if citing for n in citing["records"]],
        **_clients_and_checklists(records, checks, found),
    }
    return {"rows": new_rows, **redact_value(summary)}


def _name_clients(new_rows: list[Json], found: list[clients.Client]) -> None:
    owners = {
        record.n: client for client in found for record in client.records if record.kind != "gap"
    }
    for row in new_rows:
        if client := owners.get(row["record"]["n"]):
            row["client"] = redact_value({"id": client.id, "name": client.name})


def _may_be_of_the_review(records: Sequence[Record]) -> bool:
    """A trace does not name its scenario, but only another scenario serves other URIs alone."""
    served = {read.fields.get("uri") for read in events(records, "resources/read")}
    return URI in served or not served


def _flagged(checks: Sequence[CheckedMessage]) -> Json:
    """By record, what was found. When that changes for an old row, the page asks for it again."""
    found: dict[str, list[str]] = {}
    for checked in checks:
        for what in (
            *(problem.rule for problem in checked.problems),
            *("note" for _ in checked.notes),
        ):
            found.setdefault(str(checked.message.record), []).append(what)
    return found


def _counts(records: Sequence[Record], checks: Sequence[CheckedMessage]) -> Json:
    statuses = [checked.status for checked in checks if not checked.message.head_only]
    return {
        "messages": len(statuses),
        "not_checked": statuses.count("not checked"),
        "refused": len(events(records, "refused")),
        "dropped": any(record.kind == "gap" for record in records),
    }


def _clients_and_checklists(
    records: Sequence[Record], checks: Sequence[CheckedMessage], found: list[clients.Client]
) -> Json:
    """The newest clients first, and the checklist to show while none of them is chosen."""
    shown_as = clients.requests_of_events(records, checks)
    # A probe has one client, whose output belongs to no wire.
    is_probe = bool(events(records, "probe/start"))
    reset_at = max((reset.n for reset in events(records, "run/reset")), default=0)
    entries, newest = [], None
    for client in reversed(found[-MAX_CLIENTS:]):
        checklist = clients.checklist(records if is_probe else client.records, shown_as)
        checklist["client"] = client.to_json()
        entries.append({**client.to_json(), "checklist": checklist})
        if checklist["level"] and first_number(client.records) > reset_at:
            newest = newest or checklist
    since_reset = [record for record in records if record.n > reset_at]
    return {"clients": entries, "checklist": newest or clients.checklist(since_reset, shown_as)}
