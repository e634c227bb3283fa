"""Judgements as text for people and as JSON for programs."""

from collections import Counter
from collections.abc import Iterator

from mcp_sub_server.analysis.model import Judgement
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.trace.log import printable

FORMAT = "mcp-sub-server-check"
VERSION = 1


def summary(judgements: list[Judgement]) -> dict[str, int]:
    statuses = Counter(judgement.status for judgement in judgements)
    severities = Counter(each.severity(found) for each in judgements for found in each.problems)
    return {
        "messages": len(judgements),
        "valid": statuses["valid"],
        "invalid": statuses["invalid"],
        "not_checked": statuses["not checked"],
        "errors": severities["error"],
        "warnings": severities["warning"],
    }


def as_json(judgements: list[Judgement]) -> Json:
    return {
        "format": FORMAT,
        "version": VERSION,
        "summary": summary(judgements),
        "messages": [_message(judgement) for judgement in judgements],
    }


def _message(judgement: Judgement) -> Json:
    return {
        "line": judgement.line,
        "status": judgement.status,
        "sender": judgement.sender,
        "method": judgement.method,
        "revision": judgement.revision and judgement.revision.name,
        "revision_assumed": judgement.assumed,
        "definition": judgement.definition,
        "not_checked_because": judgement.unchecked or None,
        "problems": [
            {
                "severity": judgement.severity(problem),
                "path": problem.path,
                "expected": problem.expected,
                "got": problem.got,
                "rule": problem.rule,
                "link": RULES[problem.rule].link,
            }
            for problem in judgement.problems
        ],
    }


def as_text(judgements: list[Judgement], name: str) -> str:
    return "\n".join(map(printable, _lines(judgements, name)))


def _lines(judgements: list[Judgement], name: str) -> Iterator[str]:
    for judgement in judgements:
        place = f"{name}:{judgement.line}"
        for problem in judgement.problems:
            what = f"{problem.path}: expected {problem.expected}, got {problem.got}"
            yield f"{place}: {judgement.severity(problem)}: {what} [{problem.rule}]"
        if judgement.status == "not checked":
            yield f"{place}: not checked: {judgement.unchecked}"
    cited = dict.fromkeys(problem.rule for each in judgements for problem in each.problems)
    if cited:
        yield ""
        for rule in map(RULES.__getitem__, cited):
            yield f"[{rule.id}] {rule.text}"
            yield f"    {rule.link}"
        yield ""
    counts = summary(judgements)
    used = {f"{each.revision}{' assumed' * each.assumed}" for each in judgements if each.revision}
    yield (
        f"{_count(counts['messages'], 'message')} ({', '.join(sorted(used)) or 'no revision'}): "
        f"{counts['valid']} valid, {counts['invalid']} invalid, "
        f"{counts['not_checked']} not checked; {_count(counts['warnings'], 'warning')}"
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
