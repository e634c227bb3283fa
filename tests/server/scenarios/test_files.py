"""A folder, served and watched. What must stay secret is a file that the test itself has made."""

import base64
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from subprocess import PIPE

import pytest

from mcp_sub_server.server.scenarios import files
from mcp_sub_server.server.scenarios.files import Activity, Scan
from tests.support.outside import program
from tests.support.server import COMMAND, server_process
from tests.support.wire import ERAS, LIST_CHANGED, Http, connect, gist, until

LOG = "file:///build.log"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links and named pipes")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root" / "build.log").write_text("started")
    return tmp_path / "root"


@pytest.fixture
def serve(new_server, root):
    return lambda **more: new_server(scenario="files", root=root, **more).default


def told_by_now(root, stream):
    """All that the stream hears of, in no order, before a change that is made only now."""
    fence = next(it for it in (root / f"fence{n}" for n in range(99)) if not it.exists())
    told = {gist(stream.next())}
    fence.touch()
    while (one := gist(stream.next())) != f"file:///{fence.name}":
        told.add(one)
    return told


def follow_all(run):
    """With no list changes, which the fence would cause."""
    return Http(run.url).listen("file:///")


@pytest.mark.rule("res.validate")
@pytest.mark.parametrize(
    ("name", "data", "uri", "contents"),
    [
        ("a.json", b"{}", "a.json", {"mimeType": "application/json", "text": "{}"}),
        ("bom", b"\xef\xbb\xbfa\r\n", "bom", {"mimeType": "text/plain", "text": "a\r\n"}),
        ("empty", b"", "empty", {"mimeType": "text/plain", "text": ""}),
        ("a.png", b"\x89PNG", "a.png", {"mimeType": "image/png"}),
        ("nul", b"a\0", "nul", {"mimeType": "application/octet-stream"}),
        ("报告/я b.txt", "é".encode(), "%E6%8A%A5%E5%91%8A/%D1%8F%20b.txt", {"text": "é"}),
        ("100%#[1].txt", b"x", "100%25%23%5B1%5D.txt", {"text": "x"}),
        # As the template's {+path} spells it, or a subscription made that way would never fire.
        ("c++ (1),@=.txt", b"x", "c++%20(1),@=.txt", {"text": "x"}),
    ],
)
def test_a_file_is_listed_and_read(root, serve, name, data, uri, contents):
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_bytes(data)
    client, uri = connect(serve()), f"file:///{uri}"
    listed = {it["uri"]: it["name"] for it in client.result("resources/list")["resources"]}
    assert listed == {LOG: "build.log", uri: name}
    if "text" not in contents:
        contents = contents | {"blob": base64.b64encode(data).decode()}
    expected = {"uri": uri, "mimeType": "text/plain"} | contents
    assert client.result("resources/read", uri=uri)["contents"] == [expected]


def test_the_template_claims_no_one_type_for_all_files(serve):
    [template] = connect(serve()).result("resources/templates/list")["resourceTemplates"]
    assert (template["uriTemplate"], template.get("mimeType")) == ("file:///{+path}", None)


def test_a_big_list_is_paged(root, serve):
    for number in range(120):
        (root / str(number)).touch()
    client = connect(serve())
    first = client.result("resources/list")
    second = client.result("resources/list", cursor=first["nextCursor"])
    assert (len(first["resources"]), len(second["resources"])) == (100, 21)
    assert "nextCursor" not in second


@pytest.mark.rule("res.validate")
@posix_only
def test_nothing_hidden_or_outside_is_served(root, serve):
    outside = root.parent / "root-sibling"
    for secret in (outside / "secret", root / ".env", root / ".git" / "config", root / "d" / ".x"):
        secret.parent.mkdir(exist_ok=True)
        secret.write_text("secret")
    links = {"out": outside / "secret", "outs": outside, "env": ".env", "git": ".git"}
    for name, target in (links | {"loop": "loop", "dead": "none", ".to": "build.log"}).items():
        (root / name).symlink_to(target)
    (root / "latest").symlink_to("build.log")
    os.mkfifo(root / "pipe")
    client = connect(serve())
    assert client.uris() == [LOG, "file:///latest"]
    assert client.read("file:///latest") == "started"
    for path in (
        *(
            "../root-sibling/secret",
            "%2E%2E/root-sibling/secret",
            "d/..%2F..%2Froot-sibling/secret",
        ),
        *(f"{outside}/secret", f"{outside}/secret".lstrip("/"), "%2F" + f"{outside}/secret"),
        *(".env", "%2Eenv", ".git/config", "d/.x", "d/../.env", ".to"),
        *("out", "outs/secret", "env", "git/config", "loop", "dead", "pipe", "d", ""),
        *("build.log%00", "%FF", "x" * 5000),
    ):
        assert client.error("resources/read", uri=f"file:///{path}")["code"] == -32602


def test_a_file_beyond_the_limit(serve, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.server.scenarios.files.MAX_FILE_BYTES", 6)
    error = connect(serve()).error("resources/read", uri=LOG)
    assert (error["code"], error["message"]) == (
        -32603,
        "the file is larger than the limit of 6 bytes",
    )


@pytest.mark.rule("res.updated")
@pytest.mark.parametrize("revision", ERAS)
def test_an_edit_notifies(root, serve, revision):
    client = connect(serve(), revision)
    stream = client.follow(LOG)
    with (root / "build.log").open("a") as log:
        log.write(", done")
    assert gist(stream.next()) == LOG
    assert client.read(LOG) == "started, done"


@pytest.mark.parametrize("temporary", [".build.log.swp", "build.log~"])
def test_saving_by_rename_is_an_edit(root, serve, temporary):
    (root / temporary).write_text("saved")
    run = serve()
    client = connect(run)
    stream = client.follow(LOG)
    (root / temporary).replace(root / "build.log")
    assert gist(stream.next()) == LOG
    assert (client.read(LOG), client.uris()) == ("saved", [LOG])
    run.end_streams()
    # Only the visible temporary file has left the list.
    assert (LIST_CHANGED in [it.get("method") for it in stream.rest()]) == (temporary[0] != ".")


@pytest.mark.rule("list.changed")
def test_creating_and_deleting_change_the_list(root, serve):
    client, report = connect(serve()), "file:///out/deep/report"
    stream = client.listen(resourcesListChanged=True)
    (root / "out" / "deep").mkdir(parents=True)
    (root / "out" / "deep" / "report").touch()
    assert gist(stream.next()) == LIST_CHANGED
    assert client.uris() == [LOG, report]
    shutil.rmtree(root / "out")
    assert gist(stream.next()) == LIST_CHANGED
    assert client.uris() == [LOG]


def test_hidden_files_make_no_noise(root, serve):
    stream = follow_all(serve())
    (root / ".git").mkdir()
    (root / ".git" / "index").touch()
    (root / "build.log").write_text("edited")
    assert told_by_now(root, stream) == {LOG}


@posix_only
def test_a_link_is_updated_with_its_target(root, serve):
    (root / "latest").symlink_to("build.log")
    stream = follow_all(serve())
    (root / "build.log").write_text("edited")
    assert told_by_now(root, stream) == {LOG, "file:///latest"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_that_is_not_utf_8_does_not_end_the_watching(root, serve):
    client = connect(serve())
    (root / os.fsdecode(b"caf\xe9")).write_text("old")
    until(lambda: "file:///caf%E9" in client.uris())
    assert client.read("file:///caf%E9") == "old"
    stream = client.listen(LOG)
    (root / "build.log").write_text("edited")
    assert gist(stream.next()) == LOG


def test_a_root_that_a_build_removes_and_makes_again_is_still_watched(root, serve):
    client = connect(serve())
    shutil.rmtree(root)
    until(lambda: client.uris() == [])
    root.mkdir()
    (root / "build.log").write_text("again")
    until(lambda: client.uris() == [LOG])
    stream = client.listen(LOG)
    (root / "build.log").write_text("edited")
    assert gist(stream.next()) == LOG


def test_a_run_may_serve_the_folder_that_the_server_was_given(root, new_server):
    client = connect(new_server(root=root).create_run("files"))
    stream = client.listen(LOG)
    (root / "build.log").write_text("edited")
    assert gist(stream.next()) == LOG


def test_a_new_file_is_found_without_a_scan_of_the_others(root, serve, monkeypatch):
    (root / "sub").mkdir()
    stream = follow_all(serve())
    # The second change comes after the scan that follows the start of the watch.
    for _ in range(2):
        (root / "build.log").write_text("edited")
        told_by_now(root, stream)
    scanned = []
    monkeypatch.setattr(Scan, "_add_folder", lambda self, name: scanned.append(name))
    (root / "sub" / "new").touch()
    assert "file:///sub/new" in told_by_now(root, stream)
    assert scanned == []


def test_a_renamed_folder_takes_only_its_own_files(root, serve):
    for name in ("a/x", "a/deep/y", "a.txt", "ab/z"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()
    run = serve()
    client, stream = connect(run), follow_all(run)
    (root / "a").rename(root / "c")
    moved = {f"file:///{folder}/{name}" for folder in "ac" for name in ("x", "deep/y")}
    assert told_by_now(root, stream) == moved
    listed = [uri.removeprefix("file:///") for uri in client.uris()]
    assert listed == ["a.txt", "ab/z", "build.log", "c/deep/y", "c/x", "fence0"]


@posix_only
def test_a_linked_folder_is_reported_under_its_real_name_only(root, serve):
    for folder in (root / "real", root.parent / "outside"):
        folder.mkdir()
        for link in ("a", "z"):
            (root / f"{link}-{folder.name}").symlink_to(folder)
    run = serve()
    stream = follow_all(run)
    for number in range(2):
        (root.parent / "outside" / str(number)).touch()
        (root / "real" / str(number)).touch()
        assert f"file:///real/{number}" in told_by_now(root, stream)
    assert not [uri for uri in connect(run).uris() if "-" in uri]


@posix_only
def test_a_root_that_is_a_link_is_followed_to_its_new_target(root, new_server, tmp_path):
    (tmp_path / "next").mkdir()
    (tmp_path / "next" / "build.log").write_text("next")
    (tmp_path / "current").symlink_to(root)
    client = connect(new_server(scenario="files", root=tmp_path / "current").default)
    stream = client.listen(LOG)
    (tmp_path / "new link").symlink_to("next")
    (tmp_path / "new link").replace(tmp_path / "current")
    assert gist(stream.next()) == LOG
    assert client.read(LOG) == "next"


def health(server):
    with closing(HTTPConnection(server.origin.removeprefix("http://"))) as connection:
        connection.request("GET", "/healthz")
        return connection.getresponse().status


@posix_only
def test_a_root_whose_parent_is_moved_is_reported_until_it_is_back(tmp_path, new_server, capfd):
    root = tmp_path / "parent" / "root"
    root.mkdir(parents=True)
    (root / "build.log").touch()
    server = new_server(scenario="files", root=root, log_level="warn")
    client = Http(server.default.url)
    root.parent.rename(tmp_path / "moved")
    until(lambda: "is gone" in capfd.readouterr().out)
    assert (client.uris(), health(server)) == ([], 503)
    stream = client.listen(LOG)
    root.mkdir(parents=True)
    (root / "build.log").write_text("back")
    assert gist(stream.next()) == LOG
    assert health(server) == 200


@pytest.mark.skipif(sys.platform != "linux", reason="only inotify watches folder by folder")
def test_an_unreadable_folder_is_reported_once_and_hides_no_other(root):
    names = [f"{letter}/file" for letter in "abcde"]
    for name in names:
        (root / name).parent.mkdir()
        (root / name).touch()
    closed = next(root / name for name in os.listdir(root) if name != "build.log")
    closed.chmod(0)
    command = COMMAND
    if os.geteuid() == 0:  # root reads any folder, unless it gives up the right to
        command = [program("setpriv"), "--bounding-set=-all", "--inh-caps=-all", *COMMAND]
    with server_process("--scenario", "files", "--root", root, command=command) as server:
        stream = Http(server.url).listen("file:///")
        for name in names:
            if not name.startswith(closed.name):
                (root / name).write_text("edited")
                while gist(stream.next()) != f"file:///{name}":
                    pass
        closed.chmod(0o700)
        server.wait_for_line(f"[resource/update] uri=file:///{closed.name}/file")
    assert sum(f"{str(closed)!r} cannot be read" in line for line in server.lines) == 1


@posix_only
def test_the_server_s_own_trace_and_log_are_not_served(root):
    (root / "trace").touch()
    (root / "link").symlink_to("trace")
    options = ["--stdio", "--scenario", "files", "--root", root, "--trace", root / "trace"]
    with (
        (root / "log").open("w") as log,
        subprocess.Popen([*COMMAND, *options], stdin=PIPE, stdout=PIPE, stderr=log) as server,
    ):

        def ask(method, **params):
            meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
            params["_meta"] = {f"io.modelcontextprotocol/{key}": meta[key] for key in meta}
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            server.stdin.write(json.dumps(request).encode() + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())

        assert [each["uri"] for each in ask("resources/list")["result"]["resources"]] == [LOG]
        for name in ("trace", "link", "log"):
            assert "error" in ask("resources/read", uri=f"file:///{name}")


def test_a_new_trace_in_the_root_causes_no_updates(root, serve):
    stream = follow_all(serve(trace=root / "traces" / "trace"))
    for _ in range(2):
        (root / "build.log").write_text("edited")
        assert told_by_now(root, stream) == {LOG}


@pytest.mark.parametrize(("count", "warnings"), [(3, 0), (4, 1)])
@pytest.mark.parametrize("made_later", [False, True])
async def test_the_limit_is_logged_only_if_a_file_is_left_out(
    tmp_path, monkeypatch, count, warnings, made_later
):
    monkeypatch.setattr(files, "MAX_FILES", 3)
    served = files.Files(tmp_path) if made_later else None
    paths = frozenset(tmp_path / f"file{n}" for n in range(count))
    for path in paths:
        path.touch()
    served = served or files.Files(tmp_path)

    async def one_activity(*_):
        yield Activity(tmp_path, paths, needs_full_scan=not made_later)

    monkeypatch.setattr(files, "activity_in", one_activity)
    logged = []
    async for _ in served.watch(None, logged.append):
        pass
    assert (len(served.resources(None)), len(logged)) == (3, warnings)
