"""Results as JUnit XML, which CI systems show."""

from collections.abc import Sequence
from xml.etree import ElementTree

from mcp_sub_server.fuzz.reports.results import Result
from mcp_sub_server.trace.log import printable


def to_junit(results: Sequence[Result], failed_controls: Sequence[tuple[str, str]]) -> bytes:
    """A failed control is an error, or a run that tested nothing would look green."""
    root = ElementTree.Element("testsuites", name="mcp-sub-server fuzz")
    suites: dict[str, ElementTree.Element] = {}

    def add(suite: str, name: str, seconds: float) -> ElementTree.Element:
        suite = printable(suite)
        if suite not in suites:
            suites[suite] = ElementTree.SubElement(root, "testsuite", name=suite)
        attributes = {"classname": suite, "name": name, "time": f"{seconds:.3f}"}
        return ElementTree.SubElement(suites[suite], "testcase", attributes)

    for column, problem in failed_controls:
        ElementTree.SubElement(add(column, "control", 0), "error", message=printable(problem))
    for result in results:
        suite = f"{result.client} {result.revision or ''} {result.transport}"
        test = add(" ".join(suite.split()), result.case, result.seconds)
        grade = result.verdict.grade
        message = printable(f"{grade}: {result.verdict.reason}")
        if result.is_new_problem:
            failure = ElementTree.SubElement(test, "failure", type=grade, message=message)
            failure.text = f"{result.description}\n{printable(result.command)}"
        elif result.known or grade == "inconclusive":
            ElementTree.SubElement(
                test, "skipped", message=f"known {message}" if result.known else message
            )
        else:
            ElementTree.SubElement(test, "system-out").text = message
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *suites.values()):
        for attribute, tag in counted.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"
