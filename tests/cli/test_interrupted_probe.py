"""An interrupted `probe` or `matrix` keeps what it has, says that it is partial, and cleans up."""

import json
import signal
import socket
import subprocess
import sys

import pytest

from mcp_sub_server.trace import records
from tests.support.server import COMMAND

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# Connects to the server, then to the test, and waits.
CLIENT = """
import socket, sys, time
from tests.support.fake_agent import Mcp
Mcp(sys.argv[1], modern=True).connect()
held = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
time.sleep(600)
"""


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener


@pytest.fixture
def client(listener, pytestconfig):
    source = f"import sys; sys.path.append({str(pytestconfig.rootpath)!r}){CLIENT}"
    return [sys.executable, "-S", "-c", source, "{url}", str(listener.getsockname()[1])]


def interrupted(listener, number, *arguments):
    """What the command printed. It is signalled once its client has connected."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *arguments], **pipes) as running:
        try:
            connection, _ = listener.accept()
        finally:
            running.send_signal(number)
        output, errors = running.communicate(timeout=60)
    with connection:
        connection.settimeout(60)
        assert connection.recv(1) == b""  # the client has been ended
    assert (running.returncode, errors.strip()) == (130, "")
    return output


def last_event(path):
    (trace,) = records.load(path.read_text("utf-8")).values()
    return trace[-1].fields["event"]


def test_probe(listener, client, tmp_path):
    trace = tmp_path / "trace.jsonl"
    options = ["--json", "--require=1", "--trace", trace, "--", *client]
    result = json.loads(interrupted(listener, signal.SIGTERM, "probe", *options))
    assert (result["level"], result["partial"], result["passed"]) == (1, True, False)
    assert last_event(trace) == "probe/interrupted"


def test_matrix(listener, client, tmp_path):
    profile, out = tmp_path / "mine.toml", tmp_path / "out"
    profile.write_text(f"format = 1\nmodel = false\ncommand = {json.dumps(client)}")
    out.mkdir()
    for name in ("matrix.md", "matrix.json", "control.probe.jsonl", "mine.second-trial.jsonl"):
        (out / name).write_text("from an earlier run")
    assert "Partial" in interrupted(listener, signal.SIGTERM, "matrix", "--out", out, profile)
    left = {"matrix.md", "matrix.json", "mine.probe.jsonl", "control.probe.jsonl"}
    assert {path.name for path in out.iterdir()} == left
    assert (out / "control.probe.jsonl").read_text() == "from an earlier run"
    results = json.loads((out / "matrix.json").read_bytes())
    assert results["partial"]
    assert [(row["status"], row["level"]) for row in results["results"]] == [("interrupted", None)]
    assert (out / "matrix.md").read_text("utf-8").startswith("**Partial")
    assert last_event(out / "mine.probe.jsonl") == "probe/interrupted"
