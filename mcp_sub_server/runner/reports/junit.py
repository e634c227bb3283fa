"""Results as JUnit XML, which CI systems show."""

from xml.etree.ElementTree import Element, SubElement

from mcp_sub_server import junit
from mcp_sub_server.runner.reports.results import Report, Result, Suite
from mcp_sub_server.trace.log import printable

_NAME = "mcp-sub-server fuzz"


def to_junit(report: Report) -> str:
    """What makes the exit code non-zero is a failure or an error here, so the two agree."""
    root = Element("testsuites", name=_NAME)
    for suite in report.suites:
        _add_suite(root, report, suite)
    has_failed_control = any(
        suite.control_failure and suite.can_fail_run for suite in report.suites
    )
    if report.stopped or (report.error and not has_failed_control):
        test = junit.add_test(SubElement(root, "testsuite", name=_NAME), "run")
        kind = "partial" if report.stopped else "untested"
        SubElement(test, "error", type=kind, message=printable(report.error))
    if report.strict and report.not_run:
        test = junit.add_test(SubElement(root, "testsuite", name=_NAME), "baseline")
        failure = SubElement(test, "failure", message="cases of the baseline did not run")
        failure.text = "\n".join(map(printable, report.not_run))
    return junit.to_xml(root)


def _add_suite(root: Element, report: Report, suite: Suite) -> None:
    name = printable(suite.stable_name)
    element = SubElement(root, "testsuite", name=name, timestamp=report.started)
    properties = SubElement(element, "properties")
    about = {
        "workload": suite.workload,
        "revision": suite.revision,
        "client": suite.described_client,
    }
    for key, value in about.items():
        SubElement(properties, "property", name=key, value=printable(value or ""))
    if suite.control_failure:
        tag = "error" if suite.can_fail_run else "skipped"
        SubElement(
            junit.add_test(element, "control"), tag, message=printable(suite.control_failure)
        )
    for result in suite.results:
        name = f"control {result.broken_rule}" if result.case == "control" else result.case
        test, verdict = junit.add_test(element, name, result.seconds), result.verdict
        message = printable(f"{verdict.grade}: {verdict.reason}")
        if suite.fails_run(result):
            SubElement(test, "failure", type=verdict.grade, message=message).text = _details(result)
        elif result.is_problem or not result.is_conclusive:
            SubElement(test, "skipped", message=f"known {message}" if result.known else message)
        else:
            SubElement(test, "system-out").text = f"{message}\nOutcome: {verdict.outcome}"


def _details(result: Result) -> str:
    lines = [
        f"Sent: {result.sent}",
        f"Outcome: {result.verdict.outcome}",
        f"Requirement: {result.requirement.text} {result.link}",
        f"Expected: {result.expected}",
        f"Got: {result.verdict.reason}",
        *(f"{label.capitalize()}: {text}" for label, text in result.texts.items()),
        *([f"In the baseline: {result.worse_than}"] if result.worse_than else []),
        *result.shown_command.split("\n"),
    ]
    return "\n".join(map(printable, lines))
