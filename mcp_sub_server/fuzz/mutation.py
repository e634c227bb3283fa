"""Mutations against a client. A hang or crash is confirmed, shrunk, merged and saved."""

from itertools import islice
from pathlib import Path

from mcp_sub_server.analysis.verdicts.judge import Verdict
from mcp_sub_server.faults import mutate
from mcp_sub_server.faults.mutant import Mutant, to_replay
from mcp_sub_server.fuzz.campaign import Campaign, column_of, file_name, together
from mcp_sub_server.fuzz.case_runner import Subject
from mcp_sub_server.fuzz.reports.results import BAD, Result
from mcp_sub_server.protocol.revisions import BY_NAME, NEWEST


async def run_mutations(
    campaign: Campaign, subject: Subject, count: int, seed: int, folder: Path
) -> list[Result]:
    revision = BY_NAME[subject.revision] if subject.revision else NEWEST
    mutants = [Mutant(*it) for it in islice(mutate.mutations(seed, revision), count)]

    async def examine(number: int, mutant: Mutant) -> tuple[Mutant, Result]:
        found = await _examine(campaign, subject, f"mutation/{seed}-{number}", mutant)
        campaign.on_result(found[1])
        return found

    examined = await together(examine(*pair) for pair in enumerate(mutants, 1))
    firsts: dict[object, Result] = {}
    for number, (mutant, result) in enumerate(examined, 1):
        result.more["mutation"] = {"moment": mutant.moment, "edits": mutants[number - 1].edits}
        result.command = campaign.command(subject, "--mutations", str(number), "--seed", str(seed))
        if result.verdict.grade not in BAD:
            continue
        first = firsts.setdefault(_signature(mutant, result), result)
        if first is result:
            result.more["replay"] = str(_save(subject, mutant, result, folder))
        else:
            result.more |= {"duplicate_of": first.case, "replay": first.more["replay"]}
        result.command = campaign.command(subject, "--replay", first.more["replay"])
    return [result for _, result in examined]


async def _examine(
    campaign: Campaign, subject: Subject, case_id: str, mutant: Mutant
) -> tuple[Mutant, Result]:
    """The result, and if it is bad the smallest mutant that gives the same."""
    result = await campaign.trial(subject, mutant.as_case(case_id))
    if result.verdict.grade not in BAD:
        return mutant, result
    again = await campaign.trial(subject, mutant.as_case(case_id))
    if not _alike(again, result):
        reason = f"{result.verdict.grade} once ({result.verdict.reason}), but not on a rerun"
        again.verdict = Verdict("inconclusive", reason)
        return mutant, again
    result, at = again, 0
    while at < len(mutant.edits) > 1:
        smaller = Mutant(mutant.moment, mutant.edits[:at] + mutant.edits[at + 1 :])
        tried = await campaign.trial(
            subject, smaller.as_case(f"{case_id}.{len(mutant.edits)}.{at}")
        )
        if _alike(tried, result):
            mutant, result = smaller, tried
        else:
            at += 1
    result.case = case_id
    return mutant, result


def _alike(one: Result, other: Result) -> bool:
    return (one.verdict.grade, one.verdict.outcome) == (other.verdict.grade, other.verdict.outcome)


def _signature(mutant: Mutant, result: Result) -> object:
    """Two mutants are duplicates if they break the same place of a frame, with the same outcome."""
    places = sorted(edit.get("set") or edit.get("remove") or "bytes" for edit in mutant.edits)
    where = result.more.get("flaw") or tuple(places)
    return mutant.moment, where, result.verdict.grade, result.verdict.outcome


def _save(subject: Subject, mutant: Mutant, result: Result, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{file_name(f'{column_of(subject)} {result.case}')}.json"
    notes = {
        "description": str(mutant),
        "verdict": result.verdict.grade,
        "reason": result.verdict.reason,
    }
    path.write_bytes(to_replay(mutant, subject.revision or "", subject.transport, **notes))
    return path
