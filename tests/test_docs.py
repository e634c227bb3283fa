"""What a new user meets first: the README's example, `scripts/run`, and the links between pages."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from mcp_sub_server.cli.main import COMMANDS, commands
from mcp_sub_server.workloads.catalogue import CASES
from tests.support.outside import ROOT, program
from tests.support.server import COMMAND, environment

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def links(page):
    """The file and the anchor of each relative link and picture."""
    for child in (child for token in tokens(page) for child in token.children or ()):
        target = child.attrGet("href") or child.attrGet("src")
        if target and not (url := urlsplit(target)).scheme:
            yield (page.parent / unquote(url.path or page.name)).resolve(), url.fragment


def anchors(page):
    """As GitHub makes them from headings."""
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            yield re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")


def test_each_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name} -> {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_each_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(README)}


def readme_example(containing):
    return next(it.content for it in tokens(README) if it.info and containing in it.content)


def pasted(command):
    """Runs it in a shell, with this interpreter in the place of the checkout's."""
    command = command.replace(".venv/bin/python", shlex.quote(sys.executable))
    command = command.replace("scripts/run", shlex.join(map(str, COMMAND)))
    return subprocess.run(
        [program("bash"), "-c", command], env=environment(), capture_output=True, text=True
    )


def test_the_readme_s_fuzz_command_reaches_a_verdict():
    """On one case, since tests/workloads takes this client through all of them."""
    done = pasted(readme_example("scripts/run fuzz").replace("--smoke", "--cases sse/crlf"))
    assert done.returncode == 0, done.stdout + done.stderr


def test_help_groups_the_commands_as_the_readme_does():
    table = re.search(r"\| I want to .*\n.*\n((?:\|.*\n)+)", README.read_text("utf-8"))[1]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()]
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", pasted("scripts/run --help").stdout, re.M)
    assert [(purpose, re.findall(r"`(\w+)`", names)) for purpose, names in rows] == [
        (purpose, re.findall(r"^  (\w+)", lines, re.M))
        for purpose, lines in sections
        if purpose != "Options"
    ]


def test_the_manual_promises_each_command_and_names_each_flag():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    promised = (ROOT / "docs" / "stability.md").read_text("utf-8")
    assert [name for name in COMMANDS if f"`{name}`" not in promised] == []
    options = [option for name in COMMANDS for option in commands.get_command(None, name).params]
    flags = {flag for option in options for flag in option.opts if flag.startswith("--")}
    assert flags - set(re.findall(r"--[\w-]+", manual)) == set()


def test_the_readme_counts_the_cases():
    assert f"**Over {len(CASES) // 100 * 100} fuzzing cases.**" in README.read_text("utf-8")


@pytest.mark.mcp_run(update_on="read", update_delay_seconds=0)
def test_the_readme_s_example_prints_what_it_shows(mcp_run):
    example = readme_example("scripts/run watch")
    typed, shown = example.replace("http://127.0.0.1:8089/mcp", mcp_run.url).split("\n", 1)
    command = [*COMMAND, *shlex.split(typed.removeprefix("$ scripts/run "))]
    assert subprocess.check_output(command, env=environment(), text=True, timeout=60) == shown


@pytest.mark.skipif(os.name != "posix", reason="the scripts need bash")
def test_a_venv_that_could_not_be_made_is_not_left_for_the_next_run(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    python = tmp_path / "python-without-ensurepip"
    python.write_text('#!/bin/sh\n[ "$1" = -c ] && exit\nmkdir "$3"; echo no ensurepip; exit 1\n')
    python.chmod(0o755)
    command = [program("bash"), tmp_path / "scripts" / "run"]
    done = subprocess.run(command, env=environment(PYTHON=str(python)), capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"no ensurepip\n")
    assert not (tmp_path / ".venv").exists()
