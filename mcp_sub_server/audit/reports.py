"""An audit's results as text, as JSON and as JUnit XML.

All three show the same graded steps, and the same summary or exit code. A reason may quote the
server, so each format redacts or escapes it.
"""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement

from mcp_sub_server import junit
from mcp_sub_server.audit.observation import EraObservation
from mcp_sub_server.audit.results import FAILING, EraResult, StepGrade, StepOutcome, exit_code
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.redaction import redact_text

FORMAT = "mcp-sub-server-audit"
VERSION = 1

_LABELS: dict[StepGrade, str] = {
    "breaks-must": "BREAKS A MUST",
    "misses-change": "MISSES CHANGE",
    "warning": "warning",
    "not-tested": "not tested",
    "pass": "pass",
}


def summary(results: Sequence[EraResult]) -> str:
    grades = {step.grade for result in results for step in result.steps}
    if "breaks-must" in grades:
        return "failed: the server breaks a MUST"
    if "misses-change" in grades:
        return "failed: no MUST is broken, but a subscriber would miss the change"
    for result in results:
        for step in result.untested:
            return f"could not test {result.seen.revision}: {step.outcomes[-1].reason}"
    if tested := [result.seen.revision.name for result in results if not result.skipped]:
        return f"passed in {' and '.join(tested)}{', with warnings' * ('warning' in grades)}"
    return f"could not test: {results[-1].skipped}"


def to_text(results: Sequence[EraResult]) -> str:
    return "\n".join(map(printable, _lines(results)))


def _lines(results: Sequence[EraResult]) -> Iterator[str]:
    cited: dict[str, str] = {}
    for result in results:
        title = _title(result.seen)
        yield f"{title}: skipped: {result.skipped}" if result.skipped else title
        for step in result.steps:
            for outcome in step.outcomes:
                yield f"  {_LABELS[outcome.grade]:13}  {step.name:17}  {_described(outcome)}"
                if outcome.grade not in ("pass", "not-tested"):
                    cited.setdefault(
                        outcome.rule, RULES[outcome.rule].link_in(result.seen.revision)
                    )
        yield ""
    for rule, link in cited.items():
        yield from (f"[{rule}] {RULES[rule].text}", f"    {link}", "")
    yield summary(results)


def _title(seen: EraObservation) -> str:
    return f"{seen.revision} over {seen.transport}" if seen.transport else f"{seen.era} era"


def _described(outcome: StepOutcome) -> str:
    if not outcome.records:
        return f"{outcome.reason} [{outcome.rule}]"
    numbers = ", ".join(map(str, outcome.records))
    noun = "record" if len(outcome.records) == 1 else "records"
    return f"{outcome.reason} [{outcome.rule}; {noun} {numbers}]"


def to_json(results: Sequence[EraResult], uri: str) -> Json:
    return {
        "format": FORMAT,
        "version": VERSION,
        "uri": redact_text(uri),
        "exit_code": exit_code(results),
        "summary": redact_text(summary(results)),
        "eras": [_era_to_json(result) for result in results],
    }


def _era_to_json(result: EraResult) -> Json:
    def to_json(outcome: StepOutcome) -> Json:
        return {
            "grade": outcome.grade,
            "reason": redact_text(outcome.reason),
            "rule": outcome.rule,
            "link": RULES[outcome.rule].link_in(result.seen.revision),
            "records": outcome.records,
        }

    return {
        "era": result.seen.era,
        "revision": result.seen.revision.name if result.seen.transport else None,
        "transport": result.seen.transport,
        "skipped": redact_text(result.skipped) or None,
        "steps": [
            {"step": step.name, "grade": step.grade, "outcomes": list(map(to_json, step.outcomes))}
            for step in result.steps
        ],
    }


def to_junit(results: Sequence[EraResult]) -> str:
    """Exit code 1 is a failure here and 2 an error, so the two agree."""
    root = Element("testsuites", name="mcp-sub-server audit")
    none_was_tested = all(result.skipped for result in results)
    for result in results:
        suite = SubElement(root, "testsuite", name=_title(result.seen))
        if result.skipped:
            tag = "error" if none_was_tested else "skipped"
            SubElement(junit.add_test(suite, "connect"), tag, message=printable(result.skipped))
        for step in result.steps:
            test = junit.add_test(suite, step.name)
            lines = [
                printable(f"{outcome.grade}: {_described(outcome)}") for outcome in step.outcomes
            ]
            if step.grade in FAILING:
                failure = SubElement(test, "failure", type=step.grade, message=lines[0])
                failure.text = "\n".join(lines)
            elif step in result.untested:
                SubElement(test, "error", type="not-tested", message=lines[-1])
            elif step.grade == "not-tested":
                SubElement(test, "skipped", message=lines[0])
            else:
                SubElement(test, "system-out").text = "\n".join(lines)
    return junit.to_xml(root)
