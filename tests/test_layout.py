"""Only its own folder, and the table in workloads/__init__.py, knows a workload by name."""

import ast
from pathlib import Path

import pytest

import mcp_sub_server
from mcp_sub_server import workloads

PACKAGE = Path(mcp_sub_server.__file__).parent
# These use the same words for the protocol's tools and subscriptions, or a model API's calls.
OTHER_MEANINGS = ("drivers/model.py", "probe/matrix.py", "web/viewer/labels.py")
OTHER_MEANINGS += ("drivers/script.py",)  # an adapter's operation
# "session" is also a member of most trace records.
UNMISTAKABLE = workloads.NAMES.keys() - {"session"}
SCANNED = ("faults", "grading", "drivers", "runner", "probe", "tap", "web", "cli/", "app.py")


def names_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in UNMISTAKABLE:
            yield node.value
        if isinstance(node, ast.ImportFrom) and "workloads" in (node.module or ""):
            imported = {*node.module.split("."), *(alias.name for alias in node.names)}
            yield from imported & set(workloads.NAMES)


def files_in(*folders):
    paths = (path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))
    return [path for path in paths if path.startswith(folders)]


def test_no_shared_code_names_a_workload():
    scanned = [path for path in files_in(*SCANNED) if not path.startswith(OTHER_MEANINGS)]
    found = {path: set(names_in((PACKAGE / path).read_text("utf-8"))) for path in scanned}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source", ['if workload == "tools": pass', "from mcp_sub_server.workloads.call import judge"]
)
def test_a_name_is_found(source):
    assert list(names_in(source))
