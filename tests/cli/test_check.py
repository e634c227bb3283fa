import json
import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mcp_sub_server.cli import view
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import notification, request, result
from mcp_sub_server.trace.records import dump
from tests.rules.frames import URI, ack, ask, json_lines, listen, update
from tests.rules.traces import IN_SESSION, session
from tests.support.outside import ROOT


def check(*arguments, stdin=b"", cwd=None):
    command = [sys.executable, "-m", "mcp_sub_server", "check", *arguments]
    env = {**os.environ, "PYTHONIOENCODING": "cp1252"}  # as a pipe is on Windows
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env=env)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_a_broken_must_names_its_place_and_rule(tmp_path):
    messages = [listen(), ack(), update("1"), notification("x/\u202e世\x1b")]
    (tmp_path / "in.jsonl").write_bytes(json_lines(messages))
    code, out, errors = check("in.jsonl", cwd=tmp_path)
    assert (code, errors) == (1, "")
    assert out.splitlines() == [
        f'in.jsonl:3: error: $.params._meta["{meta.SUBSCRIPTION_ID}"]: '
        'expected the id of an open subscription, got "1" [listen.tag]',
        'in.jsonl:4: not checked: our schemas do not cover the method "x/\\u202e世\\u001b"',
        "",
        "[listen.tag] Each message of a subscription has the listen's id in _meta.",
        "    https://modelcontextprotocol.io/specification/2026-07-28/basic/patterns/"
        "subscriptions#receiving-notifications",
        "",
        "4 messages (2026-07-28): 2 valid, 1 invalid, 1 not checked; 0 warnings",
    ]


def test_a_missed_should_is_a_warning_in_the_json_report():
    messages = [
        ask(1, "tools/call", name="t"),
        result(1, {"resultType": "complete", "content": []}),
    ]
    code, out, _ = check("-", "--json", stdin=json_lines(messages))
    report = json.loads(out)
    assert (code, report["format"], report["version"]) == (0, "mcp-sub-server-check", 1)
    counts = {"messages": 2, "valid": 2, "invalid": 0, "not_checked": 0, "errors": 0, "warnings": 1}
    assert report["summary"] == counts
    assert report["messages"][1] == {
        "line": 2,
        "status": "valid",
        "sender": "server",
        "method": "tools/call",
        "revision": "2026-07-28",
        "revision_assumed": False,
        "definition": "CallToolResult",
        "not_checked_because": None,
        "problems": [
            {
                "severity": "warning",
                "path": f'$.result._meta["{meta.SERVER_INFO}"]',
                "expected": "a value",
                "got": "nothing",
                "rule": "meta.server-info",
                "link": "https://modelcontextprotocol.io/specification/2026-07-28/basic#_meta",
            }
        ],
    }


def test_the_revision_and_the_method_can_be_named():
    data = json_lines([result(1, {"contents": [{"uri": URI, "text": ""}]})])
    assert check("-", "--answers", "resources/read", stdin=data)[:2] == (
        0,
        "1 message (2025-11-25 assumed): 1 valid, 0 invalid, 0 not checked; 0 warnings\n",
    )
    assert check("-", "--revision", "2026-07-28", stdin=data)[0] == 1


@pytest.mark.parametrize(
    ("options", "revision", "is_invalid"),
    [([], "2025-11-25", False), (["--revision", "2026-07-28"], "2026-07-28", True)],
)
def test_view_takes_the_revision_too(monkeypatch, options, revision, is_invalid):
    shown = []

    async def serve(file, *_):
        shown.extend(file["traces"])

    monkeypatch.setattr(view, "_serve", serve)
    data = json_lines([request(1, "tools/list")])
    assert CliRunner().invoke(view.command, ["-", *options], input=data).exit_code == 0
    assert (shown[0]["revision"], bool(shown[0]["findings"])) == (revision, is_invalid)


def test_unreadable_input_is_one_line_and_exit_2(tmp_path):
    code, out, errors = check("-", stdin=b"hello")
    assert (code, out, errors.count("\n")) == (2, "", 1)
    assert errors.startswith("error: cannot read <stdin>: it holds no frames")
    code, out, errors = check("absent.jsonl", cwd=tmp_path)
    assert (code, out, errors.count("\n")) == (2, "", 1) and "absent.jsonl" in errors


def test_a_cut_trace_is_checked_with_a_warning_and_a_header_goes_with_its_message():
    trace = session().post(request(1, "ping"), result(1, {}), IN_SESSION | {"Accept": "*/*"})
    code, out, errors = check("-", "--json", stdin=dump("run", trace.records)[:-20])
    report, warning = json.loads(out), "line 12 is cut or damaged, and was left out"
    assert (code, report["input_warnings"]) == (1, [warning])
    assert errors == f"warning: <stdin>: {warning}\n"
    problems = [
        (each["method"], it["path"]) for each in report["messages"] for it in each["problems"]
    ]
    assert problems == [("ping", "header Accept")]


def test_the_example_in_the_docs_prints_what_it_shows(tmp_path):
    example = r"\$ cat (\S+)\n(.*?)\$ mcp-sub-server check \1\n(.*?)```"
    name, content, shown = re.search(
        example, (ROOT / "docs/reference/check.md").read_text("utf-8"), re.S
    ).groups()
    (tmp_path / name).write_text(content, "utf-8")
    assert check(name, cwd=tmp_path) == (1, shown, "")
