"""The `fuzz` and `cases` commands, as a user runs them."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from mcp_sub_server.runner.replay import from_replay
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS
from tests.support.outside import ROOT
from tests.support.server import COMMAND

PLAIN = [sys.executable, "-I", "-S", str(ROOT / "tests" / "followers" / "plain.py")]
MODERN = ["--revision", "2026-07-28"]


def run(*arguments, cwd=None):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=110, cwd=cwd)


def arguments_of(result):
    words = shlex.split(result["command"])
    return words[words.index("fuzz") + 1 :]


def results(done):
    return {result["case"]: result for result in json.loads(done.stdout)["results"]}


def test_a_correct_client_passes_on_each_transport_and_stdout_is_json_alone(tmp_path):
    where = ["--revision", "2025-11-25"] + [f"--transport={it}" for it in ("http", "sse", "stdio")]
    choice = ["--cases", "subscription/sub-resource", "--traces", tmp_path]
    done = run("fuzz", "--json", *where, *choice, "--", *PLAIN, "{url}")
    found = [(it["transport"], it["verdict"]) for it in json.loads(done.stdout)["results"]]
    assert found == [("streamable-http", "pass"), ("http+sse", "pass"), ("stdio", "pass")]
    assert done.returncode == 0
    assert done.stderr.splitlines()[-1] == "No problem in 3 conclusive cases."
    traces = {Path(it["trace"]) for it in json.loads(done.stdout)["results"]}
    others = set(tmp_path.iterdir()) - traces
    assert [it.stem.rpartition("_")[2] for it in others] == ["control"] * 3


def test_a_fail_is_exit_1_until_it_is_in_the_baseline_and_stale_once_mended(tmp_path):
    baseline, junit = tmp_path / "baseline.json", tmp_path / "new folder" / "fuzz.xml"
    broken = [*PLAIN, "--defect", "trims-cursor"]
    choice = ["--cases", "resource/cursor-is-opaque", *MODERN]
    first = run("fuzz", "--json", "--junit", junit, *choice, "--", *broken)
    [found] = results(first).values()
    assert (first.returncode, found["verdict"], found["revision"]) == (1, "fail", "2026-07-28")
    assert ElementTree.parse(junit).getroot().get("failures") == "1"

    baseline.write_text(first.stdout)
    known = run("fuzz", "--baseline", baseline, *arguments_of(found))
    assert (known.returncode, "1 known from the baseline" in known.stdout) == (0, True)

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
    choice = ["--mutations=3", "--seed=327", *MODERN, "--transport=stdio", "--traces=traces"]
    broken = [*PLAIN, "--defect", "crashes-on-stray-line"]
    done = run("fuzz", "--json", *choice, "--", *broken, cwd=tmp_path)
    first, second, third = results(done).values()
    assert [it["verdict"] for it in (first, second)] == ["fragile", "fragile"]
    assert (second["duplicate_of"], "replay" in third, done.returncode) == (first["case"], False, 1)

    [saved] = tmp_path.glob("fuzz-findings/*")
    assert saved == tmp_path / first["replay"] == tmp_path / second["replay"]
    assert len(first["mutation"]["edits"]) == 3
    assert from_replay(saved.read_bytes()).edits == first["mutation"]["edits"][2:]
    # The one trace of each mutation is the run that is reported, which is the shrunk one.
    kept = {tmp_path / it["trace"] for it in (first, second, third)}
    assert {it for it in tmp_path.glob("traces/*") if "control" not in it.name} == kept
    for client, code in ((PLAIN, 0), (broken, 1)):
        again = run("fuzz", "--replay", saved, "--traces", tmp_path / "again", "--", *client)
        assert (again.returncode, "crashed" in again.stdout) == (code, bool(code))
    [replayed] = tmp_path.glob("again/*replay.jsonl")
    assert first_faulty_bytes(tmp_path / first["trace"]) == first_faulty_bytes(replayed)


def first_faulty_bytes(path):
    lines = [json.loads(line) for line in path.read_bytes().splitlines()[1:]]
    fault = next(it["n"] for it in lines if it["kind"] == "fault")
    sent = next(it for it in lines if it["kind"] == "out" and it["n"] > fault)
    return sent.get("text") or sent["base64"]


def broken_once(defect, afterwards="pass"):
    """A follower with a defect until that has shown. Each later start first runs `afterwards`."""
    script = f"""
import os, subprocess, sys, time
if os.path.exists("shown"):
    {afterwards}
    os.execv(sys.argv[1], sys.argv[1:])
if code := subprocess.call([*sys.argv[1:-1], "--defect", {defect!r}, sys.argv[-1]]):
    open("shown", "w").close()
sys.exit(code)
"""
    return [sys.executable, "-IS", "-c", script, *PLAIN]


@pytest.mark.parametrize(
    ("defect", "work"),
    [
        ("rejects-comments", ["--cases", "sse/comments", *MODERN]),
        (
            "crashes-on-stray-line",
            ["--mutations", "1", "--seed", "327", *MODERN, "--transport", "stdio"],
        ),
    ],
)
def test_a_problem_that_does_not_repeat_is_inconclusive_and_alone_is_exit_2(defect, work, tmp_path):
    done = run("fuzz", "--json", *work, "--", *broken_once(defect), cwd=tmp_path)
    [found] = results(done).values()
    assert (found["verdict"], "not on a rerun" in found["reason"]) == ("inconclusive", True)
    assert (done.returncode, list(tmp_path.glob("fuzz-findings/*"))) == (2, [])


def test_what_was_asked_for_and_not_done_is_said_on_stderr_and_in_the_summary():
    choice = ["--cases=http/get-405,stdio,sse/crlf,sse/bare-cr", "--exclude=*/bare-*", *MODERN]
    done = run("fuzz", *choice, "--strict", "--", *PLAIN)
    for said in (done.stderr, done.stdout):
        assert "http/get-405 was not run for 2026-07-28 over streamable-http" in said
        assert "stdio was not run for 2026-07-28 over streamable-http: it needs --transport" in said
        assert "--strict is ignored" in said
    assert (done.returncode, "sse/crlf" in done.stdout, "bare-cr" in done.stdout) == (
        0,
        True,
        False,
    )


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_an_interrupted_run_keeps_its_results_and_marks_each_report_partial(tmp_path):
    os.mkfifo(tmp_path / "started")
    files = {flag: tmp_path / flag.strip("-") for flag in ("--junit", "--report", "--markdown")}
    for path in files.values():
        path.write_text("an earlier run")
    client = broken_once("rejects-comments", "open('started', 'w').close(); time.sleep(600)")
    choice = ["--jobs", "1", "--cases", "sse/crlf,sse/comments", *MODERN]
    choice += [f"{flag}={path}" for flag, path in files.items()]
    command = [*COMMAND, "fuzz", "--json", *choice, "--", *client]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as fuzz:
        (tmp_path / "started").read_text()
        # What a kill at this moment would leave.
        assert all(path.read_text("utf-8") == "an earlier run" for path in files.values())
        fuzz.terminate()
        document = json.load(fuzz.stdout)
    assert (fuzz.returncode, document["partial"]) == (130, True)
    passed, unconfirmed = document["results"]
    assert (passed["verdict"], unconfirmed["verdict"]) == ("pass", "inconclusive")
    assert unconfirmed["reason"].startswith("fail once")
    assert all("the run stopped (interrupted)" in it.read_text("utf-8") for it in files.values())


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_results_outlive_a_client_that_cannot_start_and_a_file_that_cannot_be_written(tmp_path):
    name = os.fsdecode(b"\xff")  # not UTF-8
    clients = ["--client", f"{name}=true {name}", "--client", "other=no-such-program"]
    files = ["--junit", "/dev/full", "--report", tmp_path / "report.html"]
    done = run("fuzz", "--json", "--cases", "sse/crlf", *clients, *files)
    assert (done.returncode, list(results(done))) == (2, ["sse/crlf"])
    assert "no such program; cannot write '/dev/full'" in done.stderr.splitlines()[-1]
    assert "Partial results" in (tmp_path / "report.html").read_text("utf-8")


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


def test_wrong_usage_is_one_line_and_exit_2():
    done = run("fuzz", "--", "no-such-program")
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "no such program" in line) == (2, "", True)


def test_smoke_runs_the_smoke_cases_of_the_workload_and_each_result_names_it():
    done = run(
        "fuzz", "--json", "--smoke", "--workload", "call", "--tool-name", "a b", "--", "true"
    )
    listed = json.loads(run("cases", "--json", "--smoke", "--workload", "call").stdout)
    smoke = [CASES[each["id"]] for each in listed]
    places = ((case.id, place) for case in smoke for place in WORKLOADS["call"].places(case))
    over_http = {case for case, (_, transport) in places if transport == "streamable-http"}
    assert (set(results(done)), all(case.smoke for case in smoke)) == (over_http, True)
    for found in results(done).values():
        assert found["workload"] == "call"
        assert "--workload call --tool-name 'a b'" in found["command"]


def test_a_mutation_of_a_call_is_saved_with_its_workload_and_replays_in_it(tmp_path):
    # It dies of a signal unless the answer is JSON.
    script = """
import json, os, sys, urllib.request
meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
params = {"name": "t", "_meta": {f"io.modelcontextprotocol/{k}": v for k, v in meta.items()}}
body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "t"}
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
answer = opener.open(urllib.request.Request(sys.argv[1], body.encode(), headers)).read()
try:
    print(json.loads(answer.partition(b"data: ")[2].splitlines()[0])["result"]["content"])
except ValueError:
    os.kill(os.getpid(), 9)
"""
    choice = ["--workload", "call", "--tool-name", "t", "--mutations", "1", "--seed", "44"]
    done = run("fuzz", "--json", *choice, "--", sys.executable, "-ISc", script, cwd=tmp_path)
    [found] = results(done).values()
    assert (found["verdict"], found["outcome"]) == ("fragile", "crashed")
    saved = json.loads((tmp_path / found["replay"]).read_bytes())
    assert (saved["workload"], saved["all_revisions_offered"]) == ("call", True)

    words = [word for word in arguments_of(found) if word not in ("--workload", "call")]
    assert "--revision" not in words
    [again] = results(run("fuzz", "--json", *words, cwd=tmp_path)).values()
    assert (again["workload"], again["outcome"]) == ("call", "crashed")


def test_cases_lists_the_catalogue():
    listed = json.loads(run("cases", "--json").stdout)
    assert [case["id"] for case in listed] == list(CASES)
    members = {"id", "class", "rule", "revisions", "transports", "description"}
    assert all(case[member] for case in listed for member in members)
    ids = [line.split()[0] for line in run("cases", "stdio").stdout.splitlines()]
    assert ids == [it for it in CASES if it.startswith("stdio/")]


def test_cases_shows_and_filters_by_workload():
    rows = {it.split()[0]: it.split()[2] for it in run("cases").stdout.splitlines()}
    assert (rows["sse/crlf"], rows["resource/cursor-is-opaque"]) == (
        "subscribe,tools,call",
        "subscribe",
    )
    for_tools = [it.split()[0] for it in run("cases", "--workload", "tools").stdout.splitlines()]
    assert for_tools == [case for case, workloads in rows.items() if "tools" in workloads]


ONLY_IN_ONE_RUN = """
import subprocess, sys
with open("starts", "a") as starts:
    starts.write("x")
    defect = ["--defect", "never-sends-initialized"] * (starts.tell() == int(sys.argv[1]))
sys.exit(subprocess.call([*sys.argv[2:-1], *defect, sys.argv[-1]]))
"""


@pytest.mark.parametrize(
    ("start", "verdicts"),
    [(1, {"sse/crlf": "pass", "control": "fail"}), (2, {"sse/crlf": "fail"})],
    ids=["the control run", "the first run of a case"],
)
def test_a_must_that_is_broken_in_only_one_run_is_a_problem(start, verdicts, tmp_path):
    client = [sys.executable, "-IS", "-c", ONLY_IN_ONE_RUN, start, *PLAIN]
    choice = ["--cases", "sse/crlf", "--revision", "2025-11-25"]
    done = run("fuzz", "--json", *choice, "--", *client, cwd=tmp_path)
    assert {case: found["verdict"] for case, found in results(done).items()} == verdicts
    assert (done.returncode, "broke c.initialized, 1 case" in done.stderr) == (1, True)
    assert ("Ordinary traffic is enough" in done.stderr) == ("control" in verdicts)


def test_each_must_of_the_control_run_is_one_problem_and_hides_no_other():
    defects = ("never-sends-initialized", "no-version-header", "ignores-stream-end")
    client = [*PLAIN, *(word for name in defects for word in ("--defect", name))]
    cases = ["--cases", "sse/crlf", "--cases", "http/stream-ends-unanswered", "--deadline", "1"]
    choice = [*cases, "--workload", "tools", "--revision", "2025-11-25"]
    done = run("fuzz", "--json", *choice, "--", *client, "--workload", "tools")
    found = json.loads(done.stdout)["results"]
    assert sorted((each["case"], each["verdict"], each["requirement"]) for each in found) == [
        ("control", "fail", "c.initialized"),
        ("control", "fail", "c.version-header"),
        ("http/stream-ends-unanswered", "fragile", "http.stream-end"),
        ("sse/crlf", "pass", "sse.lines"),
    ]
    assert done.returncode == 1


def test_an_adapter_is_not_told_that_a_case_of_another_workload_did_not_run():
    adapter = [sys.executable, "-m", "mcp_sub_server.adapters.reference"]
    cases = "--cases=tools/two-texts,fidelity/is-error"
    done = run("fuzz", "--json", "--adapter", cases, *MODERN, "--", *adapter)
    assert (done.returncode, json.loads(done.stdout)["warnings"]) == (0, [])


def test_a_word_before_the_dashes_is_wrong_usage():
    done = run("fuzz", "--json", "results.json", "--", *PLAIN)
    assert (done.returncode, "'results.json' before --" in done.stderr) == (2, True)


def test_an_adapter_that_cannot_start_is_one_line_however_many_workloads_try_it():
    done = run("fuzz", "--adapter", "--smoke", "--", "no-such-program")
    assert done.stderr == "error: cannot start 'no-such-program': no such program\n"


def test_the_summary_counts_inconclusive_cases_and_names_no_missing_revision():
    choice = ["--cases", "trust/no-pkce", "--workload", "auth"]
    never_signs_in = run("fuzz", *choice, "--", *PLAIN).stdout
    assert "trust/no-pkce: the client has no OAuth" in never_signs_in
    assert "None" not in never_signs_in
    done = run("fuzz", "--cases", "sse/crlf,jsonrpc/progress-in-fractions", *MODERN, "--", *PLAIN)
    assert re.fullmatch(r"No problem in .*; \d+ inconclusive\.", done.stdout.splitlines()[-1])
