"""The tap logs and records the rules that either side breaks."""

import json
import re
import subprocess
import sys
from contextlib import closing

from mcp_sub_server.protocol.jsonrpc import request
from mcp_sub_server.rules.engine import findings
from mcp_sub_server.trace import records
from tests.rules.frames import json_lines
from tests.support.server import environment
from tests.tap.support import PATIENCE, TAP, Upstream, send, tap

WRONG_ID = '{"jsonrpc":"2.0","id":7,"result":{}}'


def test_the_log_and_the_file_name_what_each_side_broke(tmp_path):
    trace, server = tmp_path / "tap.jsonl", f"input(); print({json.dumps(WRONG_ID)})"
    done = subprocess.run(
        [*TAP, "--wire", "--trace", trace, "--", sys.executable, "-c", server],
        input=json_lines([request(1, "tools/list")]),
        capture_output=True,
        env=environment(),
        timeout=PATIENCE,
    )
    assert done.stdout.decode().strip() == WRONG_ID
    assert re.findall(r"\[finding\].*", done.stderr.decode()) == [
        "[finding] rule=c.init-first tools/list was sent before initialize",
        "[finding] rule=rpc.reply by the server: "
        "$.id: expected the id of a request that has no reply yet, got 7",
    ]
    [saved] = records.load(trace.read_text("utf-8")).values()
    recorded = [record.fields["rule"] for record in saved if record.kind == "finding"]
    found = [*findings(saved, "client"), *findings(saved, "server")]
    assert recorded == [finding.rule for finding in found] == ["c.init-first", "rpc.reply"]


def test_over_http_a_finding_is_logged_while_the_request_waits():
    upstream = Upstream()
    with (
        upstream.listener,
        tap(f"http://{upstream.host}/mcp") as running,
        closing(send(running, body=b"{")),
        upstream.accept(),
    ):
        assert running.wait_for_line("[finding] rule=json.syntax")
