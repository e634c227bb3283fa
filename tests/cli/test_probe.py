import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_sub_server.probe.levels import assess
from mcp_sub_server.trace import records
from tests.support.server import COMMAND, environment, server_process

FAKE = [sys.executable, "-S", str(Path(__file__).parents[1] / "support" / "fake_agent.py")]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def probe(*arguments):
    return subprocess.run([*COMMAND, "probe", *arguments], capture_output=True, text=True)


def test_json_is_alone_on_stdout_and_the_trace_bears_it_out(tmp_path):
    trace = tmp_path / "trace.jsonl"
    done = probe("--json", "--trace", trace, "--require=7", "--", *FAKE, "{url}", "--level=7")
    result = json.loads(done.stdout)
    assert (result["format"], result["version"]) == ("mcp-sub-server-probe", 1)
    assert (done.returncode, result["level"], result["passed"]) == (0, 7, True)
    assert result["client"] == {"name": "fake", "version": "1.2.3", "revision": "2025-11-25"}
    (saved,) = records.load(trace.read_text("utf-8")).values()
    assert assess(saved).to_json()["steps"] == result["steps"]


@pytest.mark.parametrize(("options", "code"), [([], 1), (["--require", "3", "--no-tool"], 0)])
def test_the_checklist_and_the_exit_code(options, code):
    done = probe(*options, "--", *FAKE, "--level=3", "--skip=2")
    assert done.returncode == code
    assert "".join(re.findall(r"\[(.)\] \d", done.stdout)) == "x x    "
    assert "level 3 of 7: read version 1" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "no-such-client"], "cannot start 'no-such-client': no such program"),
        (["--require=7"], "level 7 needs a command"),
        (["--timeout=nan", "x"], "not a number"),
        (["--trace", f"{__file__}/x", "x"], "cannot write"),
    ],
)
def test_wrong_use_gets_one_line(arguments, cause):
    done = probe(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


@posix
def test_by_hand_steps_are_ticked_live_and_a_signal_gives_the_result():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "probe", "--json"], **pipes) as waiting:
        try:
            url = waiting.stderr.readline().split()[-1]
            subprocess.run([*FAKE, "--level=3", url], check=True)
            assert any("[x] 3" in line for line in waiting.stderr)
        finally:
            waiting.send_signal(signal.SIGTERM)
        assert json.load(waiting.stdout)["level"] == 3
        assert waiting.wait() == 1


@posix
def test_serve_sums_up_each_client_as_it_stops():
    with server_process("--update-delay-seconds", "2") as server:
        for options in (["--level=2"], ["--level=6", "--modern"]):
            subprocess.run([*FAKE, *options, server.url], check=True)
        server.process.terminate()
        assert server.wait_for_line("client: ") == "client: fake 1.2.3, revision 2025-11-25"
        assert server.wait_for_line("of 7").startswith("level 2")
        assert server.wait_for_line("of 7").startswith("level 6")


@pytest.mark.parametrize(("level", "summed_up"), [("error", True), ("silent", False)])
def test_under_stdio_the_summary_goes_to_stderr(level, summed_up):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    hello["clientInfo"] = {"name": "a", "version": "1"}
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    done = subprocess.run(
        [*COMMAND, "--stdio", "--log-level", level],
        input=line + "\n",
        capture_output=True,
        text=True,
        env=environment(),
    )
    assert json.loads(done.stdout)["id"] == 1
    assert ("level 1 of 7" in done.stderr) == summed_up
