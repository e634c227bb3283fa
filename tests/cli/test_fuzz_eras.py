"""`fuzz` in both eras, and `compare`."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mcp_sub_server import __version__
from mcp_sub_server.cli import compare
from tests.cli.test_fuzz import run

REFERENCE = [sys.executable, "-m", "mcp_sub_server.followers.reference_caller"]
PROBE_CASE = "lifecycle/probe-gets-plain-400"


def fuzz(cases, *client):
    done = run(
        "fuzz", "--json", "--workload", "tools", "--deadline=120", "--cases", cases, "--", *client
    )
    return done.returncode, json.loads(done.stdout)


def test_a_client_of_both_eras_meets_each_case_where_it_applies_and_names_its_library():
    code, document = fuzz(f"sse/crlf,{PROBE_CASE}", *REFERENCE)
    assert [(each["case"], each["revision"], each["verdict"]) for each in document["results"]] == [
        ("sse/crlf", "2026-07-28", "pass"),
        ("sse/crlf", "2025-11-25", "pass"),
        (PROBE_CASE, "2025-11-25", "pass"),
    ]
    assert (code, document["warnings"], document["notes"]) == (0, [], [])
    named = {(each["library"], each["version"]) for each in document["suites"]}
    assert named == {("mcp-sub-server", __version__)}

    command = document["results"][-1]["command"]
    again = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert again.stdout.endswith("No problem in 1 conclusive case.\n")


@pytest.mark.parametrize(
    ("revision", "lacks"), [("2025-06-18", "modern"), ("2026-07-28", "legacy")]
)
def test_an_era_that_a_client_lacks_is_no_failure_even_if_it_hangs_there(revision, lacks):
    # A wait for the deadline would be longer than `run` allows.
    script = "import subprocess, sys, time; subprocess.call(sys.argv[1:]) and time.sleep(600)"
    code, document = fuzz(
        "sse/crlf", sys.executable, "-c", script, *REFERENCE, "--revision", revision
    )
    assert [each["revision"] for each in document["results"]] == [revision]
    assert (code, document["failed_controls"]) == (0, [])
    assert f"does not speak the {lacks} era" in document["notes"][0]


def compared(tmp_path, old, new):
    for name, verdicts in (("old", old), ("new", new)):
        results = [
            {"case": case, "verdict": verdict, "outcome": "coped", "client": f"mine {name}"}
            for case, verdict in verdicts.items()
        ]
        (tmp_path / name).write_text(json.dumps({"results": results}))
    return CliRunner().invoke(compare.command, [str(tmp_path / "old"), str(tmp_path / "new")])


def test_compare_lists_what_got_worse_what_got_better_and_what_ran_in_only_one(tmp_path):
    old = {"a": "pass", "b": "fail", "c": "fail", "d": "fail", "gone": "pass"}
    new = {"a": "tolerated", "b": "inconclusive", "c": "pass", "d": "fail", "added": "fail"}
    done = compared(tmp_path, old, new)
    assert done.output.replace(f"{tmp_path}/", "").split("\n\n") == [
        "Worse\n  a (mine new): pass -> tolerated\n  b (mine new): fail -> inconclusive",
        "Better\n  c (mine new): fail -> pass",
        "Only in old\n  gone (mine old): pass",
        "Only in new\n  added (mine new): fail",
        "2 worse, 1 better, 1 the same, 2 in only one.\n",
    ]
    assert done.exit_code == 1


@pytest.mark.parametrize(("new", "code"), [({"a": "pass"}, 0), ({"b": "pass"}, 2)])
def test_compare_succeeds_only_if_something_was_compared(new, code, tmp_path):
    assert compared(tmp_path, {"a": "fragile"}, new).exit_code == code
