"""A baseline is the JSON of an earlier run. Only what is worse than there fails this run."""

from collections.abc import Collection, Sequence

from mcp_sub_server import workloads
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.transports import TRANSPORTS
from mcp_sub_server.runner.reports.comparison import EITHER_PROBLEM, compare, name_of
from mcp_sub_server.runner.reports.results import PROBLEMS, Report, Suite, result_json
from mcp_sub_server.workloads.catalogue import CASES

_NAMES = {"revision": BY_NAME, "transport": TRANSPORTS, "workload": workloads.NAMES}


def apply_baseline(baseline: Json, report: Report, chosen: Collection[str]) -> None:
    """Marks what is known and what got worse. `chosen` has the ids of the cases asked for."""
    tested = [suite for suite in report.suites if not suite.control_failure]
    now = [(result_json(suite, result), result) for suite in tested for result in suite.results]
    results = {id(as_json): result for as_json, result in now}
    asked_for = {*chosen, *(result.case for result in report.results)}
    entries = []
    for entry in baseline["results"]:
        if unknown := _unknown_member(entry):
            report.stale.append(f"{name_of(entry)}: there is no such {unknown}")
        elif entry["case"] in asked_for and any(_is_about(entry, suite) for suite in tested):
            entries.append(entry)

    comparison = compare(entries, [as_json for as_json, _ in now])
    for pair in comparison.pairs:
        result, was = results[id(pair.new)], pair.old["verdict"]
        if pair.is_worse:
            result.worse_than = was
        elif result.is_problem:
            result.known = True
        if pair.is_better and was in (*PROBLEMS, EITHER_PROBLEM):
            report.stale.append(f"{name_of(pair.old)}: it is now {result.verdict.grade}")
    report.notes += comparison.revision_changes
    if not report.stopped:
        left_out = (entry for entry in comparison.only_old if entry["verdict"] != "inconclusive")
        report.not_run = [name_of(entry) for entry in left_out]

    compared = {pair.new["revision"] for pair in comparison.pairs}
    for suites in report.by_client():
        _excuse_new_era(report, suites, baseline["results"], compared)


def _is_about(entry: Json, suite: Suite) -> bool:
    return (
        entry["workload"] == suite.workload
        and entry.get("transport") in (None, suite.transport)
        and (entry.get("revision") in (None, suite.revision) or not suite.revision_was_given)
    )


def _unknown_member(entry: Json) -> str:
    case = entry["case"]
    is_generated = case.startswith(("mutation/", "explore/"))
    if case != "control" and not is_generated and {*case.split("+")} - {*CASES}:
        return "case"
    return next((key for key, names in _NAMES.items() if entry.get(key) not in (None, *names)), "")


def _excuse_new_era(
    report: Report, suites: Sequence[Suite], entries: Sequence[Json], compared: Collection[str]
) -> None:
    """A baseline of one era cannot say which problems in the other are new."""
    recorded = {entry.get("revision") for entry in entries if _is_about(entry, suites[0])}
    new = [suite for suite in suites if suite.revision not in {*recorded, *compared}]
    if None in recorded or len(new) == len(suites):
        return
    for suite in new:
        if not suite.revision_was_given:
            suite.can_fail_run = False
            report.notes.append(
                f"the baseline has no results in {suite.revision}, so nothing there fails this run."
                " To add them, run the same command with --json in place of --baseline, and save"
                " its output as the baseline"
            )
