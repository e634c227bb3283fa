"""What a release promised, and the files that it made. Each folder is named for its commit.

The files in those folders were written by that release, and are never changed.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.released.surface import surface
from tests.support import outside, wire
from tests.support.redis_server import RedisServer
from tests.support.server import COMMAND, server_process

RELEASE = Path(__file__).with_name("9e75d73")
PLAIN = [sys.executable, "-S", str(outside.ROOT / "tests" / "followers" / "plain.py")]
URI = "test://review/status"


def saved(name):
    return json.loads((RELEASE / name).read_text("utf-8"))


def run(*words, cwd=None):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, cwd=cwd)


@pytest.mark.parametrize("kind", ["flags", "cases", "rules"])
def test_each_released_name_still_exists(kind):
    assert set(saved("surface.json")[kind]) - set(surface()[kind]) == set()


def test_each_released_python_name_still_takes_its_parameters():
    now = surface()["python"]
    for name, parameters in saved("surface.json")["python"].items():
        positional = [it for it in parameters if not it.endswith("(keyword)")]
        assert now[name][: len(positional)] == positional, name
        assert set(parameters) <= {*now[name], *(f"{it} (keyword)" for it in now[name])}, name


def test_a_released_trace_is_checked_whole():
    report = json.loads(run("check", "--json", RELEASE / "trace.jsonl").stdout)
    assert (report["summary"]["messages"], report["summary"]["not_checked"]) == (21, 0)


@pytest.mark.parametrize("release", ["9e75d73", "48d0199"])
@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_a_released_trace_of_a_case_keeps_its_records_and_its_verdict(mcp_server, release, verdict):
    data = (RELEASE.with_name(release) / f"case-{verdict}.jsonl").read_bytes()
    url, headers = f"{mcp_server.origin}/viewer/api/read", {"Content-Type": "application/jsonl"}
    [reading] = json.loads(wire.Reply(url, "POST", data, headers).body)["traces"]
    assert reading["verdict"]["grade"] == verdict
    assert len(reading["rows"]) == len(data.splitlines()) - 1


def test_a_released_baseline_still_covers_its_fails():
    choice = ["--cases", "sse/crlf", "--deadline", "1", "--json"]
    baseline = ["--baseline", RELEASE / "baseline.json"]
    done = run("fuzz", *choice, *baseline, "--", *PLAIN, "--defect", "lf-only")
    document = json.loads(done.stdout)
    found = [(each["revision"], each["verdict"], each["known"]) for each in document["results"]]
    assert found == [("2026-07-28", "fail", True), ("2025-11-25", "fail", False)]
    assert (done.returncode, "no results in 2025-11-25" in document["notes"][0]) == (0, True)


def test_a_released_replay_file_still_hangs_its_client():
    choice = ["--replay", RELEASE / "replay.json", "--deadline", "1", "--json"]
    done = run("fuzz", *choice, "--", *PLAIN, "--defect", "hangs-on-bad-json")
    [result] = json.loads(done.stdout)["results"]
    assert (result["verdict"], result["revision"]) == ("fragile", "2026-07-28")


def test_a_released_agent_profile_still_opens():
    done = run("matrix", "--show", RELEASE / "agent.toml", "--url", "http://127.0.0.1:1/mcp")
    assert done.returncode == 0
    assert "watch http://127.0.0.1:1/mcp" in done.stdout


def _restore(redis, dump):
    """Each character is one byte. Times move on by as much as has passed since they were saved."""
    passed = int(time.time() * 1000) - dump["saved_at_ms"]
    for key, typed in dump["keys"].items():
        [(kind, value)] = typed.items()
        if kind == "list":
            redis.rpush(key, *(it.encode("latin-1") for it in value))
        elif kind == "hash":
            redis.hset(key, mapping={k: v.encode("latin-1") for k, v in value.items()})
        else:
            scores = {k.encode("latin-1"): v + passed * (v > 1e12) for k, v in value.items()}
            redis.zadd(key, scores)
    redis.hincrby("mcp-sub-server:v1:meta", "expires", passed)


def test_released_redis_keys_keep_their_run_its_session_and_the_waiting_update(tmp_path):
    dump = saved("redis.json")
    [session] = (key.rpartition(":")[2] for key in dump["keys"] if ":session:" in key)
    with RedisServer(tmp_path) as redis:
        _restore(redis.client, dump)
        with server_process("--redis", redis.url) as server:
            records = server.control.request("GET", f"/api/runs/{dump['run']}/trace")["records"]
            assert [it["uri"] for it in wire.events(records, "resources/subscribe")] == [URI]
            client = wire.Http(f"{server.origin}/r/{dump['run']}/mcp", "2025-11-25")
            client.session = session
            assert client.get().next()["params"] == {"uri": URI}
            assert client.read("test://kept/note") == "kept since the release"
            assert "status: reviewed" in client.read(URI)
