"""`fuzz --explore` finds what needs several things together, and accuses no correct client."""

import os
import re
from pathlib import Path

import pytest

from mcp_sub_server.adapters.reference import Connected
from mcp_sub_server.app import open_runner
from mcp_sub_server.faults.generator import PlacedFault
from mcp_sub_server.faults.kinds import Append, Reorder
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.runner.campaign import Campaign
from mcp_sub_server.runner.replay import Replay, from_replay
from mcp_sub_server.runner.reports.grouping import problem_groups
from mcp_sub_server.runner.runner import Subject
from mcp_sub_server.runner.search import Exploration
from mcp_sub_server.runner.suite_run import SuiteRun
from mcp_sub_server.workloads.catalogue import WORKLOADS
from tests.grading.trials import LEGACY, MODERN, MODERN_STDIO, OLDEST, Trial
from tests.runner import defects
from tests.support.adapters import InProcess, fuzz


def ours(workload, place=MODERN, connected=Connected):
    revision, transport = place
    return Subject("", InProcess(connected=connected), transport, WORKLOADS[workload], revision)


async def explore(subject, count, folder, seed=1, jobs=16):
    async with open_runner(5, jobs) as runner:
        campaign = Campaign(runner)
        suite_run = SuiteRun(campaign, await campaign.control(subject))
        await Exploration(suite_run, seed, folder).run(count)
        return suite_run.suite


def defect_with(cause):
    """The one that needs just these things."""
    for name, patterns in defects.NEEDS.items():
        is_each_there = all(any(re.search(each, words) for words in cause) for each in patterns)
        if is_each_there and len(cause) == len(patterns):
            return name
    return f"none needs {cause}"


def findings(suite):
    return [each for each in suite.results if each.is_problem and "duplicate_of" not in each.extra]


def found_in(suite):
    return sorted(defect_with(each.extra["cause"]) for each in findings(suite))


@pytest.mark.timeout(600)
async def test_each_of_eight_defects_is_found_once_shrunk_and_saved(monkeypatch, tmp_path):
    """One client has them all, so a cause that was not left out would fail dozens of trials."""
    with monkeypatch.context() as patch:
        defects.seed(patch, *defects.NEEDS)
        suite = await explore(ours("tools"), 150, tmp_path)
        assert sum(each.is_problem for each in suite.results) <= 10
        assert found_in(suite) == sorted(defects.NEEDS)
        assert len(problem_groups(suite)) == len(list(tmp_path.iterdir())) == 8
        paths = [Path(each.extra["replay"]) for each in findings(suite)]
        cases = [from_replay(path.read_bytes()).as_case(path.stem) for path in paths]
        again = await fuzz(cases, "tools", revision=MODERN[0])
        assert [each.verdict.grade for each in again.results] == ["fail"] * 8
    mended = await fuzz(cases, "tools", revision=MODERN[0])
    assert [each.verdict.grade for each in mended.results] == ["pass"] * 8


@pytest.mark.timeout(900)
@pytest.mark.parametrize("place", [MODERN, LEGACY], ids=lambda place: place[0])
async def test_the_catalogue_shows_none_of_the_defects(place, monkeypatch):
    """The defects are in reading a response. FAULTS_EVERYWHERE=1 runs the other cases too."""
    defects.seed(monkeypatch, *defects.NEEDS)
    tools, (revision, transport) = WORKLOADS["tools"], place
    cases = [case for case in tools.cases if tools.applies(case, BY_NAME[revision], transport)]
    if not os.environ.get("FAULTS_EVERYWHERE"):
        cases = [case for case in cases if case.group in ("sse", "http") and case.must_get_through]
    suite = await fuzz(cases, "tools", revision=revision)
    assert [(each.case, each.verdict.reason) for each in suite.results if each.is_problem] == []
    assert sum(each.verdict.grade == "pass" for each in suite.results) > 30


async def test_the_trials_do_not_depend_on_the_number_of_jobs(monkeypatch, tmp_path):
    defects.seed(monkeypatch, "cuts-later-data-lines-at-6")
    runs = [await explore(ours("tools"), 13, tmp_path, seed=2, jobs=jobs) for jobs in (1, 16)]
    one, many = ([(each.description, each.verdict.grade) for each in run.results] for run in runs)
    assert one == many
    assert found_in(runs[0]) == ["cuts-later-data-lines-at-6"]


@pytest.mark.parametrize(
    ("subject", "count"),
    [
        (ours("subscribe", LEGACY), 10),
        (ours("session", LEGACY), 10),
        (ours("session", MODERN), 10),
        (Trial("--habit strict --habit asks-for-progress", "", OLDEST).subject, 3),
        (Trial("--habit chatty --habit string-ids", "", MODERN_STDIO, "tools").subject, 3),
    ],
    ids=lambda each: getattr(each, "transport", each),
)
async def test_a_correct_client_is_not_accused(subject, count, tmp_path):
    suite = await explore(subject, count, tmp_path)
    assert [each.verdict for each in suite.results if each.verdict.grade != "pass"] == []
    assert (len(suite.results), list(tmp_path.iterdir())) == (count, [])


async def test_calls_in_flight_are_answered_in_the_order_of_the_fault():
    fault = PlacedFault("first_call", Reorder((3, 1, 2)), "")
    case = Replay((fault,), True, *OLDEST, "session").as_case("order")
    async with open_runner() as runner:
        records = await runner.run(ours("session", OLDEST), case)
    sent = b"".join(record.data for record in records if record.kind == "out")
    assert re.findall(rb"the answer to (\w+)_call", sent) == [b"third", b"first", b"second"]


async def test_nothing_is_explored_if_the_plain_spelling_fails(tmp_path):
    class OneCallAtATime(Connected):
        is_busy = False

        async def request(self, command):
            if self.is_busy:
                raise RuntimeError("busy")
            self.is_busy = True
            try:
                return await super().request(command)
            finally:
                self.is_busy = False

    subject = ours("session", connected=OneCallAtATime)
    [result] = (await explore(subject, 50, tmp_path)).results
    assert result.verdict.grade == "inconclusive"
    assert "with the plain spelling" in result.verdict.reason


@pytest.mark.parametrize("fault", [Append("${text_path}", "more"), Reorder((3, 1, 2))], ids=repr)
async def test_a_trial_whose_faults_a_client_left_by_changing_era_has_no_verdict(fault):
    case = Replay((PlacedFault("first_call", fault, ""),), True, *MODERN, "session").as_case("era")
    async with open_runner() as runner:
        records = await runner.run(ours("session", LEGACY), case)
    found = WORKLOADS["session"].judge.of(records).verdict()
    assert (found.grade, "the client spoke 2025-11-25" in found.reason) == ("inconclusive", True)
