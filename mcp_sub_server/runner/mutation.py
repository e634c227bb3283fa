"""Runs mutations as cases. One that breaks the client is shrunk, and saved as a replay file."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mcp_sub_server.faults.mutation import Mutate, mutations
from mcp_sub_server.protocol.revisions import BY_NAME, NEWEST
from mcp_sub_server.runner.campaign import Campaign, file_stem
from mcp_sub_server.runner.replay import Mutation, Replay, to_replay
from mcp_sub_server.runner.reports.results import Result
from mcp_sub_server.runner.runner import Subject


@dataclass(frozen=True, slots=True)
class Mutations:
    count: int
    seed: int
    # For the replay files.
    folder: Path


async def run_mutations(campaign: Campaign, subject: Subject, wanted: Mutations) -> None:
    revision = BY_NAME[subject.spoken_revision or NEWEST.name]
    generated = islice(
        mutations(wanted.seed, revision, subject.workload.definitions(revision)), wanted.count
    )
    by_id = {f"mutation/{wanted.seed}-{n}": Mutation(*each) for n, each in enumerate(generated, 1)}
    smallest = dict(by_id)

    async def shrink(at: int, result: Result) -> None:
        """Takes away each edit without which the client breaks in the same way."""
        mutation, edit = by_id[result.case], 0
        while edit < len(edits := mutation.fault.edits) > 1:
            smaller = Mutation(mutation.point, Mutate(edits[:edit] + edits[edit + 1 :]))
            attempt = await campaign.attempt(subject, smaller.as_case(result.case))
            if _symptom(attempt.result) == _symptom(result):
                campaign.suite.results[at] = campaign.keep(attempt)
                mutation = smallest[result.case] = smaller
            else:
                edit += 1

    try:
        results = await campaign.run(subject, [each.as_case(name) for name, each in by_id.items()])
        steps = [
            shrink(at, result)
            for at, result in enumerate(results)
            if result.is_problem and not result.needs_no_fault
        ]
        await campaign.stage("shrinking", steps)
    finally:
        for result in (each for each in campaign.suite.results if each.case in by_id):
            mutation, number = by_id[result.case], result.case.rpartition("-")[2]
            result.extra["mutation"] = mutation.to_json()
            selection = ("--mutations", number, "--seed", str(wanted.seed))
            result.command = campaign.command(subject, *selection)
        _save_distinct_problems(campaign, subject, smallest, wanted.folder)


def _symptom(result: Result) -> tuple[str, str]:
    return result.verdict.grade, result.verdict.outcome


def _save_distinct_problems(
    campaign: Campaign, subject: Subject, by_id: dict[str, Mutation], folder: Path
) -> None:
    """Two mutations are duplicates if they break the same place of a frame, with one symptom."""
    firsts: dict[object, Result] = {}
    for result in campaign.suite.results:
        if not result.is_problem or result.needs_no_fault:
            continue
        mutation = by_id[result.case]
        edited = sorted(
            edit.get("set") or edit.get("remove") or "bytes" for edit in mutation.fault.edits
        )
        place = result.extra.get("flaw") or tuple(edited)
        first = firsts.setdefault((mutation.point, place, _symptom(result)), result)
        path = folder / f"{file_stem(campaign.suite, first.case)}.json"
        if first is not result:
            result.extra["duplicate_of"] = first.case
        elif campaign.outputs.write("--out", path, _replay_file(subject, mutation, result)):
            result.extra["replay"] = str(path)
        if "replay" in first.extra:
            result.extra["replay"] = str(path)
            result.command = campaign.command(subject, "--replay", str(path))


def _replay_file(subject: Subject, mutation: Mutation, result: Result) -> bytes:
    verdict = result.verdict
    notes = {"description": str(mutation), "verdict": verdict.grade, "reason": verdict.reason}
    where = subject.spoken_revision or "", subject.transport, subject.workload.task.name
    return to_replay(Replay(mutation, *where, subject.revision is None), **notes)
