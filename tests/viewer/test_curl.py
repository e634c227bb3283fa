"""Copy as curl: each command is pasted into a real shell."""

import base64
import subprocess

import orjson
import pytest
from playwright.sync_api import expect

from mcp_sub_server.app import ServerSettings
from mcp_sub_server.testing import serving
from mcp_sub_server.trace import records
from mcp_sub_server.trace.records import Record
from tests.support import outside
from tests.support.server import environment
from tests.viewer.support import (
    Session,
    copied_curl,
    downloaded,
    initialize,
    modern,
    open_file,
    post,
    press,
    row,
    send,
)

SHELL = "'; touch made; '$(touch made)`touch made`\\'\\\\ %s !! \"$HOME\""


def run_in_shell(command, folder, **credentials):
    outside.program("curl")
    assert all(" " <= character <= "~" or character == "\n" for character in command)
    variables = environment(no_proxy="*", CURL_HOME=str(folder), **credentials)
    shell = [outside.program("sh")]
    subprocess.run(shell, input=command.encode(), cwd=folder, env=variables, check=True, timeout=30)
    assert not list(folder.iterdir())


def requests_of(run):
    """Each as the server saw it, but for the headers that are curl's own business."""
    return [
        (
            it["verb"],
            it["target"],
            {k: v for k, v in it["headers"] if k not in ("User-Agent", "Content-Length")},
            it.get("text") or base64.b64decode(it.get("base64", "")),
        )
        for it in run.trace()
        if it["kind"] == "request"
    ]


def test_curl_sends_the_same_request_again(live, run, tmp_path):
    bodies = [
        orjson.dumps(initialize(SHELL)),
        orjson.dumps(initialize(f"{SHELL} é \u202e"), option=orjson.OPT_INDENT_2) + b"\n",
        b"-\x00\xff\r\n\x1b[201~ touch made\n",
        b"@made",
        orjson.dumps(initialize("long" * 50_000)),
        None,
    ]
    live.set_viewport_size({"width": 1200, "height": 2400})
    headers = {"Via": SHELL, "Pragma": f"{SHELL} \xe9", "X-Empty": ""}
    for body in bodies:
        send("POST" if body else "DELETE", f"{run.url}?scope=[1-2]{{b,c}}'$(touch)", body, headers)
        n = next(it["n"] for it in reversed(run.trace()) if it["kind"] == "request")
        live.locator(f"#record-{n}").click()
        run_in_shell(copied_curl(live), tmp_path)
        *_, first, again = requests_of(run)
        assert again == first
    assert len(requests_of(run)) == 2 * len(bodies)


@pytest.mark.parametrize("start", ["http://elsewhere.invalid", "@elsewhere.invalid"])
def test_curl_from_a_file_goes_to_this_server_and_reads_no_file(live, run, mcp_server, start):
    headers = [("@secrets", "x"), ("Host", "elsewhere.invalid"), ("Via", "b\r\nC: d")]
    fields = {"verb": "GET; touch made", "target": f"{start}/mcp", "http": "1.1"}
    request = Record(1, 0, "request", 1, fields | {"headers": headers})
    open_file(live, records.dump("a", [request, Record(2, 0, "event", 1, {"event": "initialize"})]))
    live.locator(".row").click()
    path = "/mcp" if "//" in start else f"/{start}/mcp"
    assert copied_curl(live).split(" \\\n  ") == [
        f"curl -siN -X 'GETtouchmade' '{mcp_server.origin}{path}'",
        "-H 'Via: b  C: d'",
        "-H 'Accept:'",
    ]


def statuses(run):
    return [it["text"].split()[1] for it in run.trace() if it.get("step") == "head"]


@pytest.mark.parametrize("note", ["plain", "é"])
def test_a_request_of_a_session_gets_a_new_id_each_time(live, run, tmp_path, note):
    Session(run.url).ask("resources/list", _meta={"id": note})
    row(live, "resources/list").click()
    command = copied_curl(live)
    run_in_shell(command, tmp_path)
    run_in_shell(command, tmp_path)
    bodies = [orjson.loads(body) for *_, body in requests_of(run)[-3:]]
    assert len({body.pop("id") for body in bodies}) == 3
    assert bodies[0] == bodies[1] == bodies[2]
    expect(live.locator("#findings")).to_have_text("No broken rule in 9 messages.")

    press(live, "Expire sessions")
    expect(live.locator("#detail")).to_contain_text("No curl command: its session is over.")
    expect(live.get_by_role("button", name="Copy as curl")).to_have_count(0)


def test_a_saved_request_goes_to_the_default_run_or_is_not_offered(page, tmp_path):
    with serving() as control:
        run = control.create_run()
        Session(run.url).ask("ping")
        modern(run.url, "saved", "resources/list")
        page.goto(f"{control.origin}/#{run.id}")
        trace = downloaded(page)
        run.delete()
        open_file(page, trace)
        expect(page.locator("#status")).to_have_text("saved")
        row(page, "resources/list").click()
        run_in_shell(copied_curl(page), tmp_path)
        assert statuses(control.default) == ["200"]
        row(page, "ping").click()
        expect(page.locator("#detail")).to_contain_text("No curl command: its session is over.")


def test_a_variable_stands_for_each_credential(page, tmp_path):
    with serving(ServerSettings(port=0, log_level="silent", token="s3cret")) as control:
        run = control.default
        post(f"{run.url}?%74oken=s3cret&scope=b", initialize("in the query"))
        post(run.url, initialize("in a header"), Authorization="Bearer s3cret", Cookie="s3cret")
        page.goto(f"{control.origin}/?token=s3cret")
        variables = {"MCP_TOKEN": "s3cret", "MCP_AUTHORIZATION": "Bearer s3cret"}
        for index, name in enumerate(variables):
            row(page, "initialize").nth(index).click()
            command = copied_curl(page)
            expect(page.locator("#toast")).to_contain_text(f"set ${name}")
            assert "s3cret" not in command + page.locator("body").text_content()
            run_in_shell(command, tmp_path, **variables)
        assert statuses(run) == ["200"] * 4
