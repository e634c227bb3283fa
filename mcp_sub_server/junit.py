"""What the JUnit XML reports of several commands have in common."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def add_test(suite: Element, name: str, seconds: float = 0) -> Element:
    attributes = {"classname": suite.attrib["name"], "name": name, "time": f"{seconds:.3f}"}
    return SubElement(suite, "testcase", attributes)


def to_xml(root: Element) -> str:
    """The document for a `testsuites` element, with the totals filled in."""
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    del root.attrib["skipped"]  # Jenkins' schema allows it only on a `testsuite`
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
