"""Runs generated trials as cases: legal spellings for `--explore`, and edits for `--mutations`.

A trial that breaks the client is run again in a fresh process, shrunk to the fewest faults, and
confirmed in another fresh process. Of those with one cause, the first is saved as a replay file.

An exploration also leaves each cause that it has found out of its later trials. So it goes in
rounds: the trials of a round run at once, and then their failures are examined in order. The sizes
of the rounds are fixed, so the trials do not depend on the number of jobs.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import ClassVar, NamedTuple

from mcp_sub_server.drivers.adapter_pool import Isolation
from mcp_sub_server.faults.generator import Faults, Grammar, PlacedFault, mutations, spellings
from mcp_sub_server.faults.grammar import Position, features
from mcp_sub_server.faults.rewrite import Pause
from mcp_sub_server.grading.verdict import inconclusive
from mcp_sub_server.protocol.revisions import BY_NAME, NEWEST
from mcp_sub_server.runner.campaign import together
from mcp_sub_server.runner.replay import Replay, to_replay
from mcp_sub_server.runner.reports.results import Result
from mcp_sub_server.runner.suite_run import Attempt, SuiteRun, unconfirmed

# Between the writes of a trial. On a busy machine they may arrive as one read all the same, so a
# failure is examined, and saved, with the usual pause.
_BRIEF_PAUSE_SECONDS = 0.002
# The first rounds are small, since a common cause would make most of their trials wait out a hang.
_FIRST_ROUND, _LARGEST_ROUND = 4, 128


@dataclass
class GeneratedTrial:
    number: int
    drawn: Faults
    # Those of the run that is reported: what is left after shrinking, and without known causes.
    faults: Faults
    result: Result


class FailedRun(NamedTuple):
    faults: Faults
    attempt: Attempt


def _is_failure(result: Result) -> bool:
    return result.is_problem and not result.needs_no_fault


class Search:
    option: ClassVar[str]
    is_legal: ClassVar[bool]

    def __init__(self, suite_run: SuiteRun, seed: int, folder: Path) -> None:
        """`folder` is for the replay files."""
        self.suite_run = suite_run
        self.campaign = suite_run.campaign
        self.subject = suite_run.subject
        self.seed = seed
        self.revision = BY_NAME[self.subject.spoken_revision or NEWEST.name]
        self._folder = folder
        self._trials: dict[int, GeneratedTrial] = {}

    # What a subclass supplies

    def generate(self) -> Iterator[Faults]:
        raise NotImplementedError

    async def run_trials(self, drawn: Iterator[tuple[int, Faults]]) -> None:
        raise NotImplementedError

    def symptom(self, result: Result) -> Hashable:
        """What shrinking must leave as it is."""
        raise NotImplementedError

    def cause(self, trial: GeneratedTrial) -> Hashable:
        raise NotImplementedError

    def annotate(self, trial: GeneratedTrial) -> None:
        """Adds to the JSON of its result."""

    async def simplest(self, number: int, failure: FailedRun) -> FailedRun:
        """Shrinks the values of the faults that are left."""
        return failure

    # Running

    async def run(self, count: int) -> None:
        """An interruption keeps what is done."""
        suite_run, drawn = self.suite_run, enumerate(islice(self.generate(), count), 1)
        cases = (self._replay(faults).as_case(f"{self.seed}-{n}") for n, faults in drawn)
        if not suite_run.begin(count, cases):
            for number, result in enumerate(suite_run.suite.results, 1):
                result.command = suite_run.command(*self._selection(number))
            return
        try:
            await self.run_trials(drawn)
        finally:
            self._report()
        suite_run.add_rules_broken_in_control(*self._selection(1))

    async def attempt(self, number: int, faults: Faults, isolation: Isolation) -> Attempt:
        case = self._replay(faults).as_case(f"{self.seed}-{number}")
        return await self.suite_run.attempt(case, isolation)

    async def try_once(self, number: int, drawn: Faults, faults: Faults) -> GeneratedTrial | None:
        """Returns the trial, with the result that it had, if that has to be examined."""
        result = self.suite_run.keep(await self.attempt(number, faults, "shared"))
        self.campaign.count_done(number not in self._trials)
        trial = self._trials[number] = GeneratedTrial(number, drawn, faults, result)
        if not _is_failure(result):
            return None
        stopped = unconfirmed(result, "the run stopped before its rerun")
        self._trials[number] = replace(trial, result=stopped)
        return trial

    async def examine(self, trial: GeneratedTrial) -> None:
        """Reruns a trial that failed, and shrinks it if it fails again."""
        again = FailedRun(trial.faults, await self.attempt(trial.number, trial.faults, "fresh"))
        if not _is_failure(again.attempt.result):
            why = f"not on a rerun, which gave {again.attempt.result.verdict.grade}"
            self._trials[trial.number] = replace(trial, result=unconfirmed(trial.result, why))
            return
        if (trial.result.verdict.grade, again.attempt.result.verdict.grade) == ("fragile", "fail"):
            self._trials[trial.number] = trial  # only the milder verdict has been earned twice
            return
        self._keep(trial, again)
        shrunk = await self._shrink(trial.number, again)
        if shrunk.faults != again.faults:
            confirmation = await self.attempt(trial.number, shrunk.faults, "fresh")
            if self.symptom(confirmation.result) == self.symptom(shrunk.attempt.result):
                self._keep(trial, FailedRun(shrunk.faults, confirmation))

    def _keep(self, trial: GeneratedTrial, failure: FailedRun) -> None:
        result = self.suite_run.keep(failure.attempt)
        self._trials[trial.number] = replace(trial, faults=failure.faults, result=result)

    async def _shrink(self, number: int, failure: FailedRun) -> FailedRun:
        """A simpler value may make another fault needless, so the two steps take turns."""
        fewest = await self._fewest(number, failure)
        while (simplest := await self.simplest(number, fewest)).faults != fewest.faults:
            fewest = await self._fewest(number, simplest)
            if fewest.faults == simplest.faults:
                break
        return fewest

    async def _fewest(self, number: int, failure: FailedRun) -> FailedRun:
        """Takes away halves, then quarters and so on, until no single fault can go."""
        symptom, size = self.symptom(failure.attempt.result), len(failure.faults)
        while True:
            before = len(failure.faults)
            size, at = max(1, min(size, before) // 2), 0
            while at < len(faults := failure.faults) > size:
                self.campaign.on_progress(f"shrinking trial {number}", 0, len(faults))
                fewer = faults[:at] + faults[at + size :]
                attempt = await self.attempt(number, fewer, "alone")
                if self.symptom(attempt.result) == symptom:
                    failure = FailedRun(fewer, attempt)
                else:
                    at += size
            if size == 1 and len(failure.faults) == before:
                return failure

    # Reporting

    def _replay(self, faults: Faults) -> Replay:
        subject = self.subject
        where = self.revision.name, subject.transport, subject.workload.task.name
        return Replay(faults, self.is_legal, *where, subject.revision is None)

    def _selection(self, number: int) -> Sequence[str]:
        return self.option, str(number), "--seed", str(self.seed)

    def _report(self) -> None:
        firsts: dict[Hashable, Result] = {}
        for number, trial in sorted(self._trials.items()):
            result = trial.result
            self.suite_run.suite.results.append(result)
            result.command = self.suite_run.command(*self._selection(number))
            self.annotate(trial)
            if not _is_failure(result) or not trial.faults:
                continue
            first = firsts.setdefault(self.cause(trial), result)
            if first is result:
                self._save(trial)
            else:
                result.extra["duplicate_of"] = first.case
            if path := first.extra.get("replay"):
                result.extra["replay"] = path
                result.command = self.suite_run.command("--replay", path)

    def _save(self, trial: GeneratedTrial) -> None:
        result, replay = trial.result, self._replay(trial.faults)
        notes = {"verdict": result.verdict.grade, "reason": result.verdict.reason}
        data = to_replay(replay, description=replay.description, **notes)
        path = self._folder / f"{self.suite_run.file_stem(result.case)}.json"
        if self.campaign.outputs.write("--out", path, data):
            result.extra["replay"] = str(path)


class MutationSearch(Search):
    option = "--mutations"
    is_legal = False

    def generate(self) -> Iterator[Faults]:
        return mutations(self.seed, self.revision, self.subject.workload.definitions(self.revision))

    async def run_trials(self, drawn: Iterator[tuple[int, Faults]]) -> None:
        failed = await together(self.try_once(number, faults, faults) for number, faults in drawn)
        await together(map(self.examine, filter(None, failed)))

    def symptom(self, result: Result) -> Hashable:
        return result.verdict.grade, result.verdict.outcome

    def cause(self, trial: GeneratedTrial) -> Hashable:
        """Two mutations have one cause if they break the same place of a frame in the same way."""
        edits = self._replay(trial.faults).edits
        edited = sorted(edit.get("set") or edit.get("remove") or "bytes" for edit in edits)
        place = trial.result.extra.get("flaw") or tuple(edited)
        return trial.faults[0].point, place, self.symptom(trial.result)

    def annotate(self, trial: GeneratedTrial) -> None:
        edits = self._replay(trial.drawn).edits
        trial.result.extra["mutation"] = {"moment": trial.drawn[0].point, "edits": edits}


class Need(NamedTuple):
    """One of the things that a failure needs."""

    point: str
    # The descriptions of the faults that will each do.
    any_of: frozenset[str]


class Exploration(Search):
    option = "--explore"
    is_legal = True

    def __init__(self, suite_run: SuiteRun, seed: int, folder: Path) -> None:
        super().__init__(suite_run, seed, folder)
        self._causes: list[Sequence[Need]] = []
        # For each trial, point and description: the alternatives that have failed in its place.
        self._same_cause: dict[tuple[int, str, str], frozenset[str]] = {}
        # For each point and description: all the alternatives of its feature, with usual pauses.
        self._alternatives: dict[tuple[str, str], dict[str, PlacedFault]] = {}
        for point, of_message in self._grammar(Pause.seconds).items():
            for feature in of_message:
                placed = {
                    name: PlacedFault(point, fault, name, feature.rule)
                    for name, fault in feature.alternatives.items()
                }
                self._alternatives |= {(point, name): placed for name in placed}

    def _grammar(self, pause: float) -> Grammar:
        workload, where = self.subject.workload, (self.revision, self.subject.transport)
        return {
            point: features(Position(*where, point, objects, workload.in_flight), pause)
            for point, objects in workload.definitions(self.revision).items()
        }

    def generate(self) -> Iterator[Faults]:
        return spellings(self.seed, self._grammar(_BRIEF_PAUSE_SECONDS))

    async def run_trials(self, drawn: Iterator[tuple[int, Faults]]) -> None:
        size, is_testable = _FIRST_ROUND, await self._takes_plain_spelling()
        while is_testable and (batch := list(islice(drawn, size))):
            failed = await together(self._try_without_causes(*each) for each in batch)
            for trial in filter(None, failed):
                await self._find_cause(trial)
            size = min(2 * size, _LARGEST_ROUND)

    async def _takes_plain_spelling(self) -> bool:
        """If it does not, no failure could be put down to a spelling."""
        isolation: Isolation
        for isolation in ("shared", "fresh"):
            result, records = attempt = await self.attempt(0, (), isolation)
            fired = {record.fields["moment"] for record in records if record.kind == "fault"}
            is_reached = not fired.isdisjoint(self.subject.workload.definitions(self.revision))
            is_finished = result.verdict.outcome not in ("hung", "unknown")
            if is_reached and is_finished and not _is_failure(result):
                return True
        reason = f"nothing was explored, since with the plain spelling: {result.verdict.reason}"
        result.verdict = inconclusive(reason)
        self._trials[1] = GeneratedTrial(1, (), (), self.suite_run.keep(attempt))
        return False

    async def _try_without_causes(self, number: int, drawn: Faults) -> GeneratedTrial | None:
        return await self.try_once(number, drawn, self._without_causes(number, drawn))

    async def _find_cause(self, failed: GeneratedTrial) -> None:
        trial: GeneratedTrial | None = failed
        if self._without_causes(failed.number, failed.drawn) != failed.faults:
            # An earlier trial of this round has found a cause that this one has too.
            trial = await self._try_without_causes(failed.number, failed.drawn)
        if trial:
            unhurried = (self._feature_of(each)[each.description] for each in trial.faults)
            await self.examine(replace(trial, faults=tuple(unhurried)))

    def _feature_of(self, fault: PlacedFault) -> dict[str, PlacedFault]:
        return self._alternatives[fault.point, fault.description]

    def _without_causes(self, number: int, faults: Faults) -> Faults:
        """Takes away one thing that each cause needs. Which one, differs from trial to trial."""
        for needs in self._causes:
            placings = [needs]
            if len({need.point for need in needs}) == 1:  # then any message may show it
                points = dict.fromkeys(each.point for each in faults)
                placings = [[need._replace(point=point) for need in needs] for point in points]
            for placing in placings:
                meeting = [
                    [each for each in faults if each.point == point and each.description in any_of]
                    for point, any_of in placing
                ]
                if all(meeting):
                    unwanted = meeting[number % len(meeting)]
                    faults = tuple(each for each in faults if each not in unwanted)
        return faults

    async def simplest(self, number: int, failure: FailedRun) -> FailedRun:
        """Tries every alternative to each fault, and notes all that fail as one cause."""
        needs = []
        for at, fault in enumerate(failure.faults):
            others = failure.faults[:at] + failure.faults[at + 1 :]
            candidates = [each for each in self._feature_of(fault).values() if each not in others]
            tried = await together(self._with(number, failure, at, each) for each in candidates)
            failed = [each for each in tried if _is_failure(each.attempt.result)]
            failure = failed[0]
            # One that failed only along with faults that have gone since has this cause too.
            earlier = self._same_cause.get((number, fault.point, fault.description), frozenset())
            names = earlier | {each.faults[at].description for each in failed}
            self._same_cause[number, fault.point, failure.faults[at].description] = names
            needs.append(Need(fault.point, names))
        self._causes.append(needs)
        return failure

    async def _with(
        self, number: int, failure: FailedRun, at: int, fault: PlacedFault
    ) -> FailedRun:
        if fault == failure.faults[at]:
            return failure
        faults = (*failure.faults[:at], fault, *failure.faults[at + 1 :])
        return FailedRun(faults, await self.attempt(number, faults, "shared"))

    def symptom(self, result: Result) -> Hashable:
        """Any failure will do, since all that is sent is legal."""
        return _is_failure(result)

    def cause(self, trial: GeneratedTrial) -> tuple[str, ...]:
        return tuple(each.description for each in trial.faults)

    def annotate(self, trial: GeneratedTrial) -> None:
        if _is_failure(trial.result):
            trial.result.extra["cause"] = list(self.cause(trial))
