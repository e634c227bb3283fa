"""Runs mutations as cases. One that breaks the client is shrunk, and saved as a replay file."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mcp_sub_server.faults.mutation import mutate
from mcp_sub_server.faults.mutation.mutant import Mutant
from mcp_sub_server.faults.mutation.replay import Replay, to_replay
from mcp_sub_server.protocol.revisions import BY_NAME, NEWEST
from mcp_sub_server.runner.campaign import Campaign, file_stem, spoken_revision
from mcp_sub_server.runner.case_runner import Subject
from mcp_sub_server.runner.reports.results import Result


@dataclass(frozen=True, slots=True)
class Mutations:
    count: int
    seed: int
    # For the replay files.
    folder: Path


async def run_mutations(campaign: Campaign, subject: Subject, wanted: Mutations) -> None:
    revision = BY_NAME[spoken_revision(subject) or NEWEST.name]
    generated = islice(mutate.mutations(wanted.seed, revision, subject.workload), wanted.count)
    mutants = {f"mutation/{wanted.seed}-{n}": Mutant(*it) for n, it in enumerate(generated, 1)}
    smallest = dict(mutants)

    async def shrink(at: int, result: Result) -> None:
        """Takes away each edit without which the client breaks in the same way."""
        mutant, edit = mutants[result.case], 0
        while edit < len(mutant.edits) > 1:
            smaller = Mutant(mutant.point, mutant.edits[:edit] + mutant.edits[edit + 1 :])
            attempt = await campaign.attempt(subject, smaller.as_case(result.case))
            if _symptom(attempt.result) == _symptom(result):
                campaign.suite.results[at] = campaign.keep(attempt)
                mutant = smallest[result.case] = smaller
            else:
                edit += 1

    try:
        results = await campaign.run(subject, [it.as_case(name) for name, it in mutants.items()])
        steps = [shrink(at, result) for at, result in enumerate(results) if result.is_problem]
        await campaign.stage("shrinking", steps)
    finally:
        for result in campaign.suite.results:
            mutant, number = mutants[result.case], result.case.rpartition("-")[2]
            result.extra["mutation"] = {"moment": mutant.point, "edits": mutant.edits}
            selection = ("--mutations", number, "--seed", str(wanted.seed))
            result.command = campaign.command(subject, *selection)
        _save_distinct_problems(campaign, subject, smallest, wanted.folder)


def _symptom(result: Result) -> tuple[str, str]:
    return result.verdict.grade, result.verdict.outcome


def _save_distinct_problems(
    campaign: Campaign, subject: Subject, mutants: dict[str, Mutant], folder: Path
) -> None:
    """Two mutations are duplicates if they break the same place of a frame, with one symptom."""
    firsts: dict[object, Result] = {}
    for result in campaign.suite.results:
        if not result.is_problem:
            continue
        mutant = mutants[result.case]
        edited = sorted(edit.get("set") or edit.get("remove") or "bytes" for edit in mutant.edits)
        place = result.extra.get("flaw") or tuple(edited)
        first = firsts.setdefault((mutant.point, place, _symptom(result)), result)
        path = folder / f"{file_stem(campaign.suite, first.case)}.json"
        if first is not result:
            result.extra["duplicate_of"] = first.case
        elif campaign.outputs.write("--out", path, _replay_file(subject, mutant, result)):
            result.extra["replay"] = str(path)
        if "replay" in first.extra:
            result.extra["replay"] = str(path)
            result.command = campaign.command(subject, "--replay", str(path))


def _replay_file(subject: Subject, mutant: Mutant, result: Result) -> bytes:
    verdict = result.verdict
    notes = {"description": str(mutant), "verdict": verdict.grade, "reason": verdict.reason}
    where = spoken_revision(subject) or "", subject.transport, subject.workload
    return to_replay(Replay(mutant, *where, subject.revision is None), **notes)
