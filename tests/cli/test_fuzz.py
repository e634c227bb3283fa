"""The `fuzz` and `cases` commands, as a user runs them."""

import json
import os
import shlex
import signal
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest

from mcp_sub_server.faults.catalogue import CASES
from tests.support.outside import ROOT
from tests.support.server import COMMAND

PLAIN = [sys.executable, "-I", "-S", str(ROOT / "tests" / "followers" / "plain.py")]


def run(*arguments, cwd=None):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=110, cwd=cwd)


def results(done):
    return {result["case"]: result for result in json.loads(done.stdout)["results"]}


def test_a_correct_client_passes_on_each_transport_and_stdout_is_json_alone(tmp_path):
    where = ["--revision", "2025-11-25"] + [f"--transport={it}" for it in ("http", "sse", "stdio")]
    choice = ["--cases", "subscription/sub-resource", "--traces", tmp_path]
    done = run("fuzz", "--json", *where, *choice, "--", *PLAIN, "{url}")
    found = [(it["transport"], it["verdict"]) for it in json.loads(done.stdout)["results"]]
    assert found == [("streamable-http", "pass"), ("http+sse", "pass"), ("stdio", "pass")]
    assert (done.returncode, done.stderr.count("1 pass")) == (0, 3)
    assert len(list(tmp_path.glob("*.jsonl"))) == 6  # with the controls


def test_a_fail_is_exit_1_until_it_is_in_the_baseline_and_stale_once_mended(tmp_path):
    baseline, junit = tmp_path / "baseline.json", tmp_path / "new folder" / "fuzz.xml"
    broken, choice = [*PLAIN, "--defect", "trims-cursor"], ["--cases", "resource/cursor-is-opaque"]
    first = run("fuzz", "--json", "--junit", junit, *choice, "--", *broken)
    [found] = results(first).values()
    assert (first.returncode, found["verdict"], found["revision"]) == (1, "fail", "2026-07-28")
    assert ElementTree.parse(junit).getroot().get("failures") == "1"

    baseline.write_text(first.stdout)
    _, *its_command = shlex.split(found["command"])
    known = run(its_command[0], "--baseline", baseline, *its_command[1:])
    assert (known.returncode, "resource/cursor-is-opaque (known)" in known.stdout) == (0, True)

    mended = run("fuzz", "--baseline", baseline, *choice, "--", *PLAIN)
    assert mended.returncode == 0
    assert "stale in the baseline: resource/cursor-is-opaque" in mended.stdout


@pytest.mark.parametrize("work", [[], ["--mutations", "3"]])
def test_a_failed_control_is_exit_2_and_makes_every_result_inconclusive(work, tmp_path):
    client = [sys.executable, "-c", "import sys; sys.exit('no module named mcp')"]
    done = run("fuzz", "--json", "--report", tmp_path / "report.html", *work, "--", *client)
    assert {it["verdict"] for it in results(done).values()} == {"inconclusive"}
    assert done.returncode == 2
    for said in (done.stderr, (tmp_path / "report.html").read_text("utf-8")):
        assert "never connected" in said
        assert "no module named mcp" in said


def test_a_crash_is_shrunk_merged_saved_and_replayed(tmp_path):
    # This seed cuts the greeting short twice, the first time among other edits.
    choice = ["--mutations", "3", "--seed", "327", "--transport", "stdio"]
    broken = [*PLAIN, "--defect", "crashes-on-stray-line"]
    done = run("fuzz", "--json", *choice, "--", *broken, cwd=tmp_path)
    first, second, third = results(done).values()
    assert [it["verdict"] for it in (first, second)] == ["fragile", "fragile"]
    assert (second["duplicate_of"], "replay" in third, done.returncode) == (first["case"], False, 1)

    [saved] = tmp_path.glob("fuzz-findings/*")
    assert saved == tmp_path / first["replay"] == tmp_path / second["replay"]
    assert len(first["mutation"]["edits"]) == 3
    assert json.loads(saved.read_bytes())["edits"] == first["mutation"]["edits"][2:]
    for client, code in ((broken, 1), (PLAIN, 0)):
        again = run("fuzz", "--replay", saved, "--", *client)
        assert (again.returncode, "crashed" in again.stdout) == (code, bool(code))


def test_a_crash_that_does_not_repeat_is_no_accusation(tmp_path):
    # The control is its first run, and the mutation its second.
    script = """
import os, sys
with open("runs", "a") as runs:
    defect = ["--defect", "crashes-on-stray-line"] * (runs.tell() == 1)
    runs.write(".")
os.execv(sys.argv[1], [*sys.argv[1:-1], *defect, sys.argv[-1]])
"""
    choice = ["--mutations", "1", "--seed", "327", "--transport", "stdio"]
    done = run("fuzz", "--json", *choice, "--", sys.executable, "-c", script, *PLAIN, cwd=tmp_path)
    [found] = results(done).values()
    assert (found["verdict"], "not on a rerun" in found["reason"]) == ("inconclusive", True)
    assert (done.returncode, list(tmp_path.glob("fuzz-findings/*"))) == (0, [])


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_client_and_its_children(number, tmp_path):
    os.mkfifo(pids := tmp_path / "pids")
    stubborn = ["sh", "-c", f"trap '' TERM; sleep 600 & echo $$ $! > '{pids}'; wait"]
    with subprocess.Popen([*COMMAND, "fuzz", "--", *stubborn], stderr=subprocess.PIPE) as fuzz:
        family = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
        fuzz.send_signal(number)
        assert (fuzz.wait(30), b"Traceback" in fuzz.stderr.read()) == (130, False)
    _, left = psutil.wait_procs(family, 2)
    assert [it for it in left if it.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name the client"),
        (["--", "no-such-program"], "no such program"),
        (["--cases", "sse/nothing", "--", "true"], "no case matches 'sse/nothing'"),
        (["--cases", "stdio", "--", "true"], "--transport stdio"),
        (["--cases", "sse", "--mutations", "1", "--", "true"], "exclude each other"),
        (["--seed", "2", "--", "true"], "needs --mutations"),
        (["--client", "true"], "NAME=COMMAND"),
        (["--baseline", __file__, "--", "true"], "line 1"),
        (["--report", f"{__file__}/report.html", "--", "true"], "cannot write"),
    ],
)
def test_wrong_usage_is_one_line_and_exit_2(arguments, cause):
    done = run("fuzz", *arguments)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout, cause in line) == (2, "", True)


def test_cases_lists_the_catalogue():
    listed = json.loads(run("cases", "--json").stdout)
    assert [case["id"] for case in listed] == list(CASES)
    members = {"id", "class", "rule", "revisions", "transports", "description"}
    assert all(case[member] for case in listed for member in members)
    ids = [line.split()[0] for line in run("cases", "stdio").stdout.splitlines()]
    assert ids == [it for it in CASES if it.startswith("stdio/")]
