"""The results of many implementations as one HTML page: implementations across, groups down.

An implementation is a folder with a result file for each workload and transport. Such a file is
what `fuzz --json --traces` printed there, so `compare` reads it too. It also has "package_version",
and "runs": the date and the cost of each run whose results it has taken up.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcp_sub_server.grading.verdict import WORST_FIRST, Verdict
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.transports import TRANSPORTS
from mcp_sub_server.runner.reports.commands import shell_line
from mcp_sub_server.runner.reports.comparison import read_results
from mcp_sub_server.runner.reports.difference import Difference
from mcp_sub_server.runner.reports.grouping import problem_groups
from mcp_sub_server.runner.reports.page import render
from mcp_sub_server.runner.reports.results import Result, Suite
from mcp_sub_server.runner.reports.wire_log import wire_log
from mcp_sub_server.trace import records as trace
from mcp_sub_server.workloads.catalogue import CASES, GROUPS, WORKLOADS


class BadResults(Exception):
    pass


class Measurement(NamedTuple):
    # By `fuzz --json`.
    printed: bytes
    package_version: str
    seconds: float
    cpu_seconds: float


def updated(path: Path, run: Measurement) -> bytes:
    """The result file with this run's results, and the earlier ones of the same version."""
    new = read_results(run.printed)
    cost = {"seconds": round(run.seconds, 1), "cpu_seconds": round(run.cpu_seconds, 1)}
    new["runs"] = [{"date": new["made_by"]["date"], "results": len(new["results"]), **cost}]
    new["package_version"] = run.package_version or _library_version(new)
    if path.exists():
        with _reading(path):
            old = read_results(path.read_bytes())
            if new["package_version"] in ("", old["package_version"]):
                _keep_earlier(old, new)
    return json.dumps(new, indent=1, ensure_ascii=False).encode()


def _library_version(document: Json) -> str:
    return next((suite["version"] for suite in document["suites"] if suite["version"]), "")


def _keep_earlier(old: Json, new: Json) -> None:
    # A client that did not start has no revision. That is no longer so once it has run again.
    ran = {None, *(suite["revision"] for suite in new["suites"])}
    new["suites"] += [suite for suite in old["suites"] if suite["revision"] not in ran]
    rerun = {(result["case"], result["revision"]) for result in new["results"]}
    for result in old["results"]:
        is_kept = result["revision"] and (result["case"] in CASES or result["revision"] not in ran)
        if is_kept and (result["case"], result["revision"]) not in rerun:
            new["results"].append(result)
    new["runs"] = old["runs"] + new["runs"]
    new["package_version"] = old["package_version"]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise BadResults(f"{path} is not a result file of the scoreboard: no {error}") from None
    except (OSError, ValueError, TypeError) as error:
        raise BadResults(f"cannot read {path}: {error}") from None


@dataclass(slots=True)
class Cell:
    """One implementation's results in one group of cases, with a suite for each revision."""

    suites: list[Suite] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        return [result for suite in self.suites for result in suite.results]

    @property
    def not_run(self) -> int:
        ran = sum(result.case in CASES for result in self.results)
        return max(0, sum(suite.planned for suite in self.suites) - ran)

    @property
    def grade(self) -> str:
        grades = {result.verdict.grade for result in self.results if result.is_conclusive}
        return next((grade for grade in WORST_FIRST if grade in grades), "inconclusive")


@dataclass(slots=True)
class Table:
    """One workload over one transport."""

    # Implementation -> what its result file holds.
    columns: dict[str, Json] = field(default_factory=dict)
    # Group -> implementation -> cell.
    rows: dict[str, dict[str, Cell]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, folder: Path, document: Json) -> None:
        self.columns[folder.name] = document
        for about in document["suites"]:
            revision, transport, workload = about["revision"], about["transport"], about["workload"]
            by_group: dict[str, list[Result]] = defaultdict(list)
            for each in document["results"]:
                if each["revision"] == revision:
                    by_group[each["case"].partition("/")[0]].append(_result(each, folder))
            planned = _groups_of_cases(workload, revision, transport)
            for group in {*by_group, *planned}:
                suite = Suite(folder.name, revision, transport, workload, by_group[group])
                suite.planned = planned.count(group)
                self.rows[group].setdefault(folder.name, Cell()).suites.append(suite)


def _groups_of_cases(name: str, revision: str | None, transport: str) -> list[str]:
    """The group of each case that applies, whether or not it was run."""
    if revision is None:
        return []
    workload, place = WORKLOADS[name], (BY_NAME[revision], transport)
    return [case.group for case in workload.cases if place in workload.places(case)]


def _result(stored: Json, folder: Path) -> Result:
    case, rule = stored["case"], RULES[stored["requirement"]].id
    grade, reason, cited = stored["verdict"], stored["reason"], tuple(stored["records"])
    outcome, point, expected = stored["outcome"], stored["point"], stored["expected"]
    verdict = Verdict(grade, reason, cited, outcome, point, expected, rule)
    sent = CASES[case].description if case in CASES else "Ordinary traffic."
    result = Result(case, stored["class"], sent, rule, verdict, revision=stored["revision"])
    result.command = _command(stored, folder.name)
    result.difference = Difference(**stored["difference"]) if stored["difference"] else None
    if result.is_problem:
        with suppress(KeyError, FileNotFoundError):  # the page says that the trace is missing
            (records,) = trace.load((folder / stored["trace"]).read_text("utf-8")).values()
            result.log = wire_log(records, cited)
            result.bytes_sent = sum(len(record.data) for record in records if record.kind == "out")
    return result


def _command(stored: Json, name: str) -> str:
    words = ["scripts/scoreboard", name, "--workload", stored["workload"]]
    words += ["--transport", stored["transport"], "--"]
    words += ["--cases", stored["case"]] if stored["case"] in CASES else ["--smoke"]
    return shell_line([".venv/bin/python", *words])


def to_page(folders: Sequence[Path]) -> str:
    """Each folder gives its name to a column. Raises BadResults."""
    tables: dict[tuple[str, str], Table] = defaultdict(Table)
    for transport in TRANSPORTS:
        for workload in WORKLOADS:
            for folder in folders:
                if (path := folder / f"{workload}.{transport}.json").exists():
                    with _reading(path):
                        tables[workload, transport].add(folder, read_results(path.read_bytes()))
    groups = {"control": "A MUST that is broken with no fault", **GROUPS}
    return render("scoreboard.html", tables=tables, groups=groups, problem_groups=problem_groups)
