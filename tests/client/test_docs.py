"""docs/reference/client.md names the whole public surface, and its example runs."""

import re
import subprocess
import sys

import pytest

from mcp_sub_server import client
from tests.support.outside import ROOT

PAGE = (ROOT / "docs/reference/client.md").read_text("utf-8")


def test_the_public_surface_is_documented():
    members = [name for name in vars(client.Client) if not name.startswith("_")]
    assert [
        name for name in client.__all__ + members if not re.search(rf"[`. ]{name}\b", PAGE)
    ] == []


@pytest.mark.mcp_run("board")
def test_the_example(mcp_run):
    example = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    printed = subprocess.check_output([sys.executable, "-c", example, mcp_run.url], text=True)
    assert printed == "[x] design\n[ ] build\n[ ] ship\n"
