"""docs/learn/guide.md and the example of docs/reference/check.md, held to the running program."""

import re
import subprocess
import sys

from tests.support.outside import ROOT, program
from tests.support.server import COMMAND

DOCS = ROOT / "docs"


def drift(guide):
    program("curl")
    command = [sys.executable, ROOT / "scripts" / "make-guide", guide, "--check"]
    done = subprocess.run([*command, "--shell", program("sh")], capture_output=True, text=True)
    return done.returncode, done.stderr


def test_the_guides_commands_give_the_bytes_that_it_shows():
    code, difference = drift(DOCS / "learn/guide.md")
    assert code == 0, difference


def test_drift_is_noticed(tmp_path):
    opening = (DOCS / "learn/guide.md").read_text("utf-8").partition("### 2. Read")[0]
    (tmp_path / "guide.md").write_text(opening.replace('"ttlMs":0', '"ttlMs":1'), "utf-8")
    code, difference = drift(tmp_path / "guide.md")
    assert code == 1 and re.search(r'^-data: .*"ttlMs":1.*\n\+data: .*"ttlMs":0', difference, re.M)


def test_the_example_of_check_is_what_it_prints(tmp_path):
    shown = r"\$ cat listen.sse\n(.*?)\$ mcp-sub-server check listen.sse\n(.*?)```"
    capture, report = re.search(
        shown, (DOCS / "reference/check.md").read_text("utf-8"), re.S
    ).groups()
    (tmp_path / "listen.sse").write_text(capture, "utf-8")
    done = subprocess.run([*COMMAND, "check", "listen.sse"], capture_output=True, cwd=tmp_path)
    assert done.stdout.decode() == report
