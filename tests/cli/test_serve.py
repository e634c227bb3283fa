"""`serve` as a user meets it: settings, errors, the log, the files, and how it stops."""

import json
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import click
import pytest

from mcp_sub_server.app import ServerSettings
from mcp_sub_server.cli import serve
from mcp_sub_server.cli.serve_options import ignored_options, to_settings
from tests.support.outside import official_schemas
from tests.support.server import COMMAND, environment, server_process
from tests.support.wire import (
    LEGACY,
    MCP,
    NEWEST_LEGACY,
    PENDING,
    REVIEW,
    REVIEWED,
    REVISIONS,
    Http,
    HttpSse,
    Reply,
    Stdio,
    connect,
    gist,
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

EVIDENCE = [
    "[initialize] client connected",
    "[resources/list] requested",
    "[resources/read] uri=test://review/status version=1",
    "[resources/subscribe] uri=test://review/status",
    "[resource/update] uri=test://review/status version=2",
    "[notification/send] notifications/resources/updated uri=test://review/status",
    "[resources/read] uri=test://review/status version=2",
    "[resources/unsubscribe] uri=test://review/status",
]


@pytest.fixture
def settings_of(monkeypatch):
    def parse(*arguments, **variables):
        monkeypatch.setattr("os.environ", environment(**variables))
        return to_settings(serve.command.make_context("serve", list(arguments)).params)

    return parse


def run_through(client):
    client.connect().uris()
    client.read(REVIEW)
    assert gist(client.follow(REVIEW).next()) == REVIEW
    client.read(REVIEW)
    if not client.modern:
        client.result("resources/unsubscribe", uri=REVIEW)


def stop(server, how=signal.SIGTERM):
    """All that it has printed, once it has exited with 0."""
    server.process.send_signal(how)
    with pytest.raises(AssertionError, match="the server ended"):
        server.wait_for_line("\0")
    assert server.process.wait(30) == 0
    return server.lines


def failure(*arguments, **variables):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        env=environment(**variables),
        timeout=30,
    )
    [line] = done.stderr.decode().splitlines()
    assert (done.returncode != 0, done.stdout) == (True, b"")
    return line


def test_the_defaults(settings_of):
    settings = settings_of()
    assert settings == ServerSettings()
    assert (settings.host, settings.port, settings.log_level) == ("127.0.0.1", 8089, "debug")
    assert settings.run.update_delay_seconds == 5


def test_a_variable_sets_what_its_flag_does_and_the_flag_wins(settings_of):
    variables = {
        "MCP_TEST_PORT": "1",
        "MCP_TEST_UPDATE_DELAY_SECONDS": "0.25",
        "MCP_TEST_SEND_LIST_CHANGED": "true",
        "MCP_TEST_LOG_LEVEL": "INFO",
        "MCP_TEST_REVISION": "2025-06-18 2026-07-28",
    }
    settings = settings_of(**variables)
    assert (settings.port, settings.log_level) == (1, "info")
    assert (settings.run.update_delay_seconds, settings.run.send_list_changed) == (0.25, True)
    assert settings.run.revisions == ("2025-06-18", "2026-07-28")
    settings = settings_of("--port", "2", "--no-send-list-changed", **variables)
    assert (settings.port, settings.run.send_list_changed) == (2, False)


def test_empty_means_unset(settings_of):
    empty = {option.envvar: "" for option in serve.command.params if option.envvar}
    assert settings_of(**empty) == settings_of("--host", "", "--path", "") == ServerSettings()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PORT", "http"),
        ("PORT", "65536"),
        ("HOST", "a..b"),
        ("PATH", "/api/x"),
        ("PATH", "/a b"),
        ("UPDATE_DELAY_SECONDS", "-1"),
        ("UPDATE_DELAY_SECONDS", "nan"),
        ("UPDATE_DELAY_SECONDS", "inf"),
        ("INITIAL_STATUS", "\udcff"),
        ("UPDATED_STATUS", "\udcff"),
        ("SEND_LIST_CHANGED", "maybe"),
        ("LOG_LEVEL", "two\nlines"),
        ("REVISION", "2020-01-01"),
        ("ROOT", "no/such/folder"),
        ("ALLOW_ORIGIN", "app.example"),
        ("ALLOW_HOST", "http://app.example"),
        ("TOKEN", "a b"),
    ],
)
def test_a_bad_value_is_named_in_one_line(settings_of, name, value):
    with pytest.raises(click.BadParameter) as refused:
        settings_of(**{f"MCP_TEST_{name}": value})
    [line] = refused.value.format_message().splitlines()
    assert f"MCP_TEST_{name}" in line


def test_options_that_need_something_else(settings_of, tmp_path):
    with pytest.raises(click.UsageError, match="needs --root"):
        settings_of("--scenario", "files")
    with pytest.raises(click.UsageError, match=r"2024-11-05/schema\.json"):
        settings_of("--schemas", str(tmp_path))


def test_a_case_that_could_never_fire_is_refused(settings_of):
    with pytest.raises(click.UsageError, match="stdio/crlf needs --stdio"):
        settings_of("--case", "stdio/crlf")
    with pytest.raises(click.UsageError, match="sse/crlf cannot go with --stdio"):
        settings_of("--case", "sse/crlf", "--stdio")
    assert settings_of("--case", "stdio/crlf", "--stdio").run.case == "stdio/crlf"


@posix_only
@pytest.mark.parametrize(
    ("more", "hints"), [([], 1), (["--scenario", "files"], 0), (["--log-level", "error"], 0)]
)
def test_a_root_that_mcp_does_not_serve_gets_a_hint(tmp_path, more, hints):
    with server_process("--root", tmp_path, *more) as server:
        lines = stop(server)
    assert sum(it.startswith("[hint] ") and "--scenario files" in it for it in lines) == hints


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("--case stdio/crlf --tool", "--tool has no effect with --case: for a tool, use --work"),
        ("--case stdio/crlf --update-delay 5", "--update-delay-seconds has no effect with --case"),
        ("--workload call", "--workload has no effect without --case"),
        ("--scenario board --update-on read", "--update-on has no effect with --scenario board"),
        ("--token secret", "--token has no effect with --stdio"),
        ("--tool --update-delay 1", None),
    ],
)
def test_an_option_that_has_no_effect_is_reported(arguments, hint):
    with serve.command.make_context("serve", ["--stdio", *arguments.split()]) as context:
        hints = ignored_options(context, to_settings(dict(context.params)))
    assert [it.startswith(f"[hint] {hint}") for it in hints] == ([True] if hint else [])


def test_a_case_serves_its_workload_and_says_that_it_ignores_tool():
    client = Stdio(NEWEST_LEGACY, "--case", "stdio/crlf", "--workload", "call", "--tool").connect()
    assert [tool["name"] for tool in client.result("tools/list")["tools"]] == ["get_review_status"]
    assert client.finish()[0].startswith("[hint] --tool has no effect")


def test_an_unknown_command_gets_the_real_ones():
    assert failure("fuz").startswith("error: no command 'fuz': name one of serve, watch, ")


def test_an_error_is_one_line_and_a_non_zero_exit():
    assert "MCP_TEST_PORT" in failure(MCP_TEST_PORT="x")
    assert "cannot write" in failure("serve", "--port", 0, "--trace", f"{__file__}/trace")


def test_a_busy_port_is_named_and_the_trace_file_is_left_alone(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in failure("--port", port, "--trace", tmp_path / "trace")
    assert not (tmp_path / "trace").exists()


@posix_only
def test_it_can_be_started_with_its_standard_streams_closed():
    command = ["sh", "-c", 'exec "$@" --stdio <&- >&-', "sh", *COMMAND]
    done = subprocess.run(command, capture_output=True, env=environment(), timeout=30)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_variables_reach_the_server():
    variables = {
        "MCP_TEST_PATH": "my/mcp",
        "MCP_TEST_UPDATE_DELAY_SECONDS": "0.01",
        "MCP_TEST_INITIAL_STATUS": "queued",
        "MCP_TEST_UPDATED_STATUS": "approved",
        "MCP_TEST_SEND_LIST_CHANGED": "true",
    }
    with server_process(**variables) as server:
        assert server.lines == [f"mcp-sub-server listening on {server.url}"]
        assert urlsplit(server.url).hostname == "127.0.0.1"
        for path in ("/mcp", "/my/mcp", "/my/mcp/"):
            client = Http(server.origin + path, NEWEST_LEGACY).connect()
            assert client.read(REVIEW) == PENDING.replace("pending", "queued")
            stream = client.follow(REVIEW)
            assert [gist(stream.next()), gist(stream.next())] == [
                REVIEW,
                "notifications/resources/list_changed",
            ]
            assert client.read(REVIEW) == REVIEWED.replace("reviewed", "approved")


def test_the_evidence_is_flushed_as_it_happens_at_debug():
    with server_process("--update-delay", 0) as server:
        run_through(Http(server.url, NEWEST_LEGACY))
        server.wait_for_line("[resources/unsubscribe]")
        assert [line for line in server.lines if line in EVIDENCE] == EVIDENCE
        assert "[client] name=by-hand version=1 revision=2025-11-25" in server.lines


def test_at_info_there_is_only_the_evidence():
    with server_process("--update-delay", 0, "--log-level", "info") as server:
        run_through(Http(server.url, NEWEST_LEGACY))
        run_through(Http(server.url))
        Http(server.url).error("tools/list")
        server.wait_for_line("[refused]")
        *lines, hint, refused = (line for line in server.lines if line.startswith("["))
    assert lines == [
        *EVIDENCE,
        "[server/discover] client connected",
        *EVIDENCE[1:3],
        "[subscriptions/listen] id=4 kinds=resourcesListChanged,resourceSubscriptions",
        "[subscriptions/listen] uri=test://review/status",
        "[notification/send] notifications/subscriptions/acknowledged",
        *EVIDENCE[4:7],
    ]
    assert hint.startswith("[hint] ") and "--tool" in hint
    assert refused.startswith("[refused] method=tools/list code=-32601 ")


@posix_only
@pytest.mark.parametrize(("level", "tags"), [("warn", ["[refused]"]), ("silent", [])])
def test_the_quieter_levels(level, tags):
    with server_process("--update-delay", 0, "--log-level", level) as server:
        run_through(Http(server.url))
        Http(server.url).error("no/such")
        lines = stop(server)
    assert [line.split()[0] for line in lines if line.startswith("[")] == tags
    assert level != "silent" or len(lines) == 1


@posix_only
def test_a_client_s_text_forges_no_line():
    forged = f"x\n{EVIDENCE[4]}\r{EVIDENCE[4]}\u2028{EVIDENCE[4]}\x1b[2J\x9b\u202e"
    with server_process("--update-on", "manual", "--tool") as server:
        legacy, modern = Http(server.url, NEWEST_LEGACY), Http(server.url)
        hello = legacy.initialize_request()
        hello["params"]["clientInfo"] = {"name": forged, "version": forged}
        legacy.exchange(hello)
        legacy.error(forged)
        legacy.error("resources/read", uri=forged)
        legacy.error("tools/call", name=forged)
        for _ in range(2):
            legacy.exchange(legacy.request("ping", id=forged))
        modern.listen(forged, id=forged)
        assert Reply(f"{server.origin}/%0A%1B[2J").status == 404
        lines = stop(server)
    assert sum("resource/update" in line for line in lines) >= 7
    assert all(line.isprintable() and EVIDENCE[4] not in line for line in lines)


@posix_only
def test_wire_and_trace_hold_the_bytes_but_no_credentials(tmp_path):
    options = (
        "--wire",
        "--trace",
        tmp_path / "trace",
        "--token",
        "s3cret",
        "--log-level",
        "silent",
    )
    with server_process(*options) as server:
        client = Http(server.url, LEGACY[0], {"Authorization": "Bearer s3cret", "Cookie": "s3cret"})
        hello = client.initialize_request()
        reply = client.post(hello)
        body = reply.body.decode()
        HttpSse(f"{server.origin}/sse?token=s3cret").connect()
        lines = stop(server)
    first = [line.removeprefix("#1 ") for line in lines if line.startswith("#1 ")]
    assert first[0] == "> POST /mcp HTTP/1.1"
    assert {"> Authorization: [redacted]", f"> {json.dumps(hello)}"} < set(first)
    assert [line[2:] for line in first if line.startswith("<")] == [
        "HTTP/1.1 200 OK",
        *(f"{name}: {value}" for name, value in reply.headers.items()),
        "",
        *body.split("\n")[:-1],
    ]
    trace = (tmp_path / "trace").read_text("utf-8")
    header, *records = map(json.loads, trace.splitlines())
    assert header == {"format": "mcp-sub-server-trace", "version": 1}
    assert [it["n"] for it in records] == list(range(1, len(records) + 1))
    assert {json.dumps(hello), body} < {it.get("text") for it in records}
    assert records[-1].get("event") == "session/end"  # so it was written to the very end
    assert "s3cret" not in trace + "".join(lines)


@posix_only
@pytest.mark.rule("listen.graceful")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_each_stream_properly(tmp_path, how):
    with server_process("--root", tmp_path, "--update-on", "manual") as server:
        run = server.control.create_run(update_on="manual")
        listens = [connect(it).listen(REVIEW) for it in (run, server.control.default)]
        others = [connect(run, it).follow(REVIEW) for it in LEGACY] + [
            connect(run, LEGACY[0], "sse")
        ]
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as unfinished:
            unfinished.sendall(
                b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
            )
            lines = stop(server, how)
    assert all("result" in it.message for it in listens)
    assert [it.rest() for it in others] == [[]] * len(others)
    assert not any("Traceback" in line or "Warning" in line for line in lines)


def test_with_a_token_the_viewer_s_address_shows_where_it_goes():
    with server_process("--token", "s3cret") as server:
        url = server.wait_for_line("viewer at").split()[-1]
        assert "s3cret" not in url
        assert Reply(url.replace("YOUR_TOKEN", "s3cret")).status == 200


def test_beyond_loopback_the_api_s_token_is_printed_in_a_url():
    # It only takes itself for exposed: the socket stays on loopback.
    code = "from mcp_sub_server import app; app.is_loopback = lambda _: False\n"
    code += "from mcp_sub_server.cli.main import main; main()"
    with server_process("--log-level", "silent", command=[sys.executable, "-c", code]) as server:
        url = server.wait_for_line("?token=").split()[-1]
        runs = f"{server.origin}/api/runs"
        replies = Reply(url), Reply(f"{runs}?{urlsplit(url).query}"), Reply(runs)
        assert [reply.status for reply in replies] == [200, 200, 401]


@pytest.mark.rule("rpc.schema")
def test_with_the_official_schemas():
    with server_process("--schemas", official_schemas(), "--update-delay", 0) as server:
        for revision in REVISIONS:
            client = Http(server.url, revision)
            run_through(client)
            assert client.error("resources/read", uri=5)["data"]["path"] == "$.params.uri"
        # Only the official file refuses a float here, which shows that it is the one in use.
        request = client.request("resources/list")
        request["params"]["_meta"][f"{MCP}clientCapabilities"] = {"experimental": {"a": {"b": 0.5}}}
        assert client.exchange(request)["error"]["code"] == -32602
