"""What the page shows of a file, for `view FILE` and for the page's file picker alike."""

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.rules import report
from mcp_sub_server.rules.captures import reader
from mcp_sub_server.rules.captures.capture import CapturedRun, UnreadableCapture
from mcp_sub_server.rules.clients import events
from mcp_sub_server.trace.redaction import redact_value
from mcp_sub_server.web.viewer import reading
from mcp_sub_server.web.viewer.page import MAX_FILE_BYTES


def read(data: bytes, revision: Revision | None = None) -> Json:
    """Each trace in the file, and warnings about the file itself."""
    if len(data) > MAX_FILE_BYTES:
        raise UnreadableCapture(f"it is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    capture = reader.read(data)
    traces = [_read_run(run, revision) for run in capture.runs if run.records]
    if not traces:
        raise UnreadableCapture(": ".join(["it holds no records", *capture.warnings[:1]]))
    return {"traces": traces, "warnings": capture.warnings}


def _read_run(run: CapturedRun, revision: Revision | None) -> Json:
    try:
        found = reading.read(run.records, report.check_run(run, revision))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        # The reader checks the members that the rules need, but not those of events.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UnreadableCapture(f"run {run.name} has a damaged record: {cause}") from None
    # Without exact times, a row shows its line in the file, as `check` does.
    if not (run.has_exact_times and all(record.time for record in run.records)):
        for row in found["rows"]:
            row["line"] = run.lines[row["record"]["n"]]
    starts = events(run.records[:1], "tap/start")
    upstream = redact_value(starts[0].fields.get("upstream")) if starts else None
    began = run.records[0].time if run.has_exact_times else None
    return {"id": run.name, "upstream": upstream, "began": began, **found}
