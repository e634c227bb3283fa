"""A tap in place of a stdio server: its pipes and its exit code are the server's."""

import json
import signal
import socket
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager

import psutil
import pytest

from mcp_sub_server.drivers.process import GRACE_SECONDS
from mcp_sub_server.trace import records
from tests.support.server import environment
from tests.support.wire import until
from tests.tap.support import PATIENCE, TAP

ECHO = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


@contextmanager
def tapping(program, *options, tap=TAP):
    command = [*tap, *map(str, options), "--", sys.executable, "-Suc", program, "--flag"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment(), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_bytes_stderr_and_the_exit_code_pass_and_a_restart_adds_to_the_trace(tmp_path):
    trace, sent = tmp_path / "trace.jsonl", b'{"a" : 1}\r\n\n\xff' + b"x" * 2**20 + b"\nno end"
    program = f"{ECHO}; sys.stderr.write(sys.argv[1]); sys.exit(7)"
    for _ in range(2):
        with tapping(program, "--trace", trace) as tap:
            assert (*tap.communicate(sent, PATIENCE), tap.returncode) == (sent, b"--flag", 7)
    runs = records.load(trace.read_text("utf-8"))
    assert len(runs) == 2
    for run in runs.values():
        assert b"".join(it.data for it in run if it.kind == "in") == sent
        assert b"".join(it.data for it in run if it.fields.get("step") == "raw") == sent
        assert {"event": "tap/exit", "code": 7} in [record.fields for record in run]


def test_part_of_a_line_passes_at_once_and_the_viewer_shows_it():
    program = "import os\nwhile data := os.read(0, 99): os.write(1, data)"
    with tapping(program, "--port", 0) as tap:
        viewer = tap.stderr.readline().decode().removeprefix("viewer at ").strip()
        for part in (b'{"jsonrpc":"2.0",', b'"id":1,"method":"ping"}\n'):
            tap.stdin.write(part)
            tap.stdin.flush()
            assert tap.stdout.read(len(part)) == part
        with urllib.request.urlopen(f"{viewer}viewer/api/runs/tap/feed") as feed:
            start, *rows = json.load(feed)["rows"]
        assert (start["title"], {row["from"] for row in rows}) == (
            "tap/start",
            {"client", "server"},
        )


def test_the_end_of_stdout_passes_while_the_server_runs_on():
    with tapping("import os; os.close(1); os.read(0, 1); os.write(2, b'alive')") as tap:
        assert tap.stdout.read() == b""
        tap.stdin.close()
        assert (tap.stderr.read(), tap.wait(PATIENCE)) == (b"alive", 0)


def test_a_slow_reader_slows_the_server_and_loses_nothing():
    program = "import sys\nfor _ in range(64): print('x' * 2**18)\nsys.stderr.write('done')"
    with tapping(program) as tap:
        assert tap.stdout.peek(1)
        finished = threading.Thread(target=tap.stderr.read, args=[4])
        finished.start()
        finished.join(0.5)
        assert finished.is_alive()
        assert tap.stdout.read().count(b"x") == 2**24
        finished.join()
        assert tap.wait(PATIENCE) == 0


def test_a_client_that_closes_its_end_is_felt_by_the_server():
    program = "import os\ntry:\n  while 1: os.write(1, b'x' * 999)\nexcept OSError: os._exit(5)"
    with tapping(program) as tap:
        tap.stdout.close()
        assert (tap.stderr.read(), tap.wait(PATIENCE)) == (b"", 5)


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_ends_the_server_and_its_children(name):
    program = "import subprocess; child = subprocess.Popen(['sleep', '99']); print(); child.wait()"
    with tapping(program) as tap:
        tap.stdout.readline()
        family = psutil.Process(tap.pid).children(recursive=True)
        names = [process.name() for process in family]
        tap.send_signal(getattr(signal, name))
        assert (tap.stderr.read(), tap.wait(PATIENCE)) == (b"", 128 + getattr(signal, name))
        assert "sleep" in names

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(is_gone, family)))


SAVES_ON_SIGNAL = """
import os, signal, sys, time
def save(number, _):
    print(number)
    os.read(0, 1)
    print("saved")
    sys.exit(0)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, save)
print()
while True:
    time.sleep(0.05)
"""


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
@pytest.mark.parametrize("has_wrapper", [False, True])
def test_the_server_gets_the_signal_and_the_time_that_it_needs(name, has_wrapper):
    number = getattr(signal, name)
    wrapper = "import os, signal; signal.signal(2, signal.SIG_DFL); os.fork() and os.wait()"
    with tapping(wrapper * has_wrapper + SAVES_ON_SIGNAL) as tap:
        tap.stdout.readline()
        tap.send_signal(number)
        assert tap.stdout.readline() == b"%d\n" % number
        with pytest.raises(subprocess.TimeoutExpired):
            tap.wait(1.2 * GRACE_SECONDS if name == "SIGTERM" else 0)
        assert tap.communicate(b"\n", PATIENCE) == (b"saved\n", b"")
    assert tap.returncode == (128 + number if has_wrapper else 0)


# The server exits with 3, and then its child goes on.
ORPHAN = """
import os, sys, time
server = os.getpid()
if os.fork():
    os._exit(3)
while os.getppid() == server:
    time.sleep(0.01)
"""


@posix_only
def test_a_child_of_the_server_goes_on_after_the_server_has_exited(tmp_path):
    trace = tmp_path / "trace"
    with tapping(f"{ORPHAN}print(); {ECHO}; os.write(2, b'bye')", "--trace", trace) as tap:
        tap.stdout.readline()
        assert (*tap.communicate(b"late\n", PATIENCE), tap.returncode) == (b"late\n", b"bye", 3)
    [run] = records.load(trace.read_text("utf-8")).values()
    assert b"late\n" in b"".join(record.data for record in run if record.kind == "out")


@posix_only
def test_a_signal_ends_the_wait_for_a_daemon_and_the_daemon_runs_on():
    program = f"{ORPHAN}os.setsid(); time.sleep(0.2); print(os.getpid()); time.sleep(99)"
    with tapping(program) as tap:
        daemon = psutil.Process(int(tap.stdout.readline()))
        try:
            tap.terminate()
            assert tap.wait(PATIENCE) == 3
            assert daemon.status() != psutil.STATUS_ZOMBIE
        finally:
            daemon.kill()


@posix_only
def test_a_signal_ends_a_tap_whose_client_does_not_read():
    with tapping("while True: print('x' * 2**16)") as tap:
        assert tap.stdout.peek(1)
        tap.terminate()
        assert tap.wait(PATIENCE) == 128 + signal.SIGTERM


@pytest.mark.parametrize("megabytes", [9, 20])
def test_what_follows_a_long_line_is_recorded(tmp_path, megabytes):
    trace = tmp_path / "trace"
    sent = b"x" * megabytes * 10**6 + b'\n{"jsonrpc":"2.0","id":1,"method":"ping"}\n'
    with tapping(ECHO, "--trace", trace) as tap:
        assert tap.communicate(sent, PATIENCE) == (sent, b"")
    [run] = records.load(trace.read_text("utf-8")).values()
    for kind in ("in", "out"):
        assert b"".join(record.data for record in run if record.kind == kind) == sent
    assert {"event": "tap/exit", "code": 0} in [record.fields for record in run]


def test_a_line_that_the_exit_cuts_short_is_recorded(tmp_path):
    trace = tmp_path / "trace"
    with tapping("import os; os.read(0, 1)", "--trace", trace) as tap:
        tap.stdin.write(b'{"half')
        tap.stdin.flush()
        assert tap.wait(PATIENCE) == 0
    [run] = records.load(trace.read_text("utf-8")).values()
    assert [record.data for record in run if record.kind == "in"] == [b'{"half']


def test_the_server_runs_without_its_trace_file_and_viewer(tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("not a trace")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        options = ("--trace", notes, "--port", busy.getsockname()[1])
        with tapping(ECHO, *options) as tap:
            stdout, stderr = tap.communicate(b"hello\n", PATIENCE)
    assert (stdout, tap.returncode) == (b"hello\n", 0)
    assert notes.read_text() == "not a trace"
    assert b"without a trace file: cannot open" in stderr
    assert b"without a viewer: cannot listen" in stderr


def test_a_bug_in_the_trace_does_not_break_the_conversation(tmp_path):
    broken = (
        "from mcp_sub_server.trace import records; line = records.record_line;"
        "records.record_line = lambda run, record: line(run, record.kind != 'in' and record)"
    )
    main = [sys.executable, "-c", f"{broken}; import mcp_sub_server.__main__", "tap"]
    with tapping(ECHO, "--trace", tmp_path / "trace", tap=main) as tap:
        stdout, stderr = tap.communicate(b"hello\n", PATIENCE)
    assert (stdout, tap.returncode) == (b"hello\n", 0)
    assert stderr.startswith(b"[error] record 2 is left out")
    [run] = records.load((tmp_path / "trace").read_text("utf-8")).values()
    assert [record.kind for record in run[:3]] == ["event", "gap", "out"]


def test_a_command_that_cannot_start():
    done = subprocess.run([*TAP, "--", "no-such-server"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: cannot start 'no-such-server': no such program\n"
