"""docs/learn/guide.md, held to the running program."""

import re
import subprocess
import sys

from tests.support.outside import ROOT, program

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
