"""`watch` and `audit` sign in to `serve --oauth`."""

import json
import shlex
import subprocess
import sys
from urllib.request import urlopen

from tests.support.server import COMMAND, environment, server_process
from tests.support.wire import SPRINT, events

BROWSER = shlex.join(
    [sys.executable, "-c", "import sys, urllib.request as r; r.urlopen(sys.argv[1])"]
)


def test_watch_prints_the_url_and_saves_no_token(tmp_path):
    trace, pipe = tmp_path / "trace.jsonl", subprocess.PIPE
    with server_process("--oauth", "--oauth-set", "refresh_tokens=none") as server:
        server.wait_for_line("protects nothing")
        command = [*COMMAND, "watch", server.url, "--until", "pending", "--trace", trace]
        no_browser = environment(BROWSER="true", DISPLAY="", WAYLAND_DISPLAY="")
        with subprocess.Popen(
            command, stdout=pipe, stderr=pipe, text=True, env=no_browser
        ) as watch:
            assert "To sign in" in watch.stderr.readline()
            with urlopen(watch.stderr.readline().strip()) as page:
                assert b"close this page" in page.read()
            assert "pending" in watch.communicate()[0]
        server.wait_for_line("[oauth/token] status=200")
    saved = trace.read_text()
    assert (watch.returncode, "access_token" in saved, "tk_" in saved) == (0, True, False)


def test_audit_signs_in_once_for_both_eras(new_run):
    run = new_run("board", oauth=True)
    change = [
        "--tool",
        "comment_on_task",
        "--arguments",
        json.dumps({"board": "sprint", "task": "ship", "comment": "x"}),
    ]
    command = [
        *COMMAND,
        "audit",
        run.url,
        "--uri",
        f"{SPRINT}/tasks/ship",
        *change,
        "--settle",
        "0.05",
        "--json",
    ]
    done = subprocess.run(command, capture_output=True, env=environment(BROWSER=f"{BROWSER} %s"))
    assert done.returncode == 0, done
    assert len(events(run.trace(), "oauth/authorize")) == 1
