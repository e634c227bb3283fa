"""Reading a trace file, for `view FILE` and for the page's file picker alike."""

import io

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace import records
from mcp_sub_server.trace.records import Record, TraceError
from mcp_sub_server.web.viewer import reading

MAX_BYTES = 64 * 2**20
TOO_LARGE = f"it is larger than the limit of {MAX_BYTES // 2**20} MiB"


def read(data: bytes) -> list[Json]:
    """A reading of each run in the file."""
    if len(data) > MAX_BYTES:
        raise TraceError(TOO_LARGE)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise TraceError("it is not UTF-8: save the file as UTF-8") from None
    found = []
    for run_id, its_records in records.load(text).items():
        try:
            for index, part in enumerate(_parts(its_records)):
                name = f"{run_id} ({index + 1})" if index else str(run_id)
                found.append({"id": name, **reading.read(part)})
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise TraceError(f"run {run_id} has a damaged record: {cause}") from None
    if not found:
        raise TraceError("it holds no records")
    return found


def _parts(its_records: list[Record]) -> list[list[Record]]:
    """Numbers start again where two traces of the default run were joined."""
    parts: list[list[Record]] = []
    for record in its_records:
        if not (type(record.n) is type(record.wire) is int and type(record.time) in (int, float)):
            raise ValueError(
                f"in record {record.n!r}, n and wire must be integers and time a number"
            )
        if record.n < 1 or not isinstance(record.kind, str):
            raise ValueError(f"record {record.n} needs a kind, and a number from 1")
        if not parts or record.n <= parts[-1][-1].n:
            parts.append([])
        parts[-1].append(record)
    return parts
