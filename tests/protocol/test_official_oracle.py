"""The oracle that other tests lean on must be able to fail."""

import pytest

from tests.support.official import REVISIONS, assert_official

A, B, C, D, E = REVISIONS
TAG = "io.modelcontextprotocol/subscriptionId"
ERROR = {"code": -32700, "message": "no"}
CACHED = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def result(**members):
    return {"jsonrpc": "2.0", "id": 1, "result": members}


def updated(**more):
    params = {"uri": "a://b", **more}
    return {"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": params}


def listed(**more):
    return result(resources=[{"uri": "a://b", "name": "b", **more}])


def initialized(**capabilities):
    info = {"name": "s", "version": "1"}
    return result(protocolVersion=D, capabilities=capabilities, serverInfo=info)


def called(**more):
    return result(content=[{"type": "text", "text": "", **more}])


@pytest.mark.parametrize(
    ("message", "revision", "answers"),
    [
        *[(updated(), revision, None) for revision in REVISIONS],
        *[({"jsonrpc": "2.0", "id": None, "error": ERROR}, old, None) for old in (A, B, C)],
        *[({"jsonrpc": "2.0", "error": ERROR}, new, None) for new in (D, E)],
        (updated(_meta={TAG: 1}), E, None),
        (updated(_meta={"com.example/own": 1}), A, None),
        (result(_meta={"com.example/own": 1}), A, "ping"),
        (listed(title="B"), C, "resources/list"),
        (result(contents=[], **CACHED), E, "resources/read"),
        (result(resultType="input_required", requestState="s"), E, "tools/call"),
        (initialized(experimental={"title": {}}), A, "initialize"),
        ({"jsonrpc": "2.0", "id": 1, "method": "ping"}, A, None),
        ([result(), {**listed(), "id": 2}], B, {1: "ping", 2: "resources/list"}),
    ],
)
def test_sound_frames_pass(message, revision, answers):
    assert_official(message, revision, answers)


@pytest.mark.parametrize(
    ("message", "revision", "answers", "complaint"),
    [
        ({"jsonrpc": "2.0", "id": None, "error": ERROR}, D, None, r"\$\.id"),
        ({"jsonrpc": "2.0", "error": ERROR}, C, None, "id"),
        ({**result(), "error": ERROR}, C, "ping", "no one kind"),
        ({**updated(), "jsonrpc": "1.0"}, A, None, "jsonrpc"),
        ({**updated(), "id": 1}, A, None, "no server request"),
        (updated(uri="no uri"), E, None, r"\$\.params\.uri"),
        (result(), A, "resources/read", "contents"),
        (result(), A, None, "say which method"),
        (result(contents=[{"uri": "a:b", "blob": "?"}]), A, "resources/read", r"contents\[0\]"),
        (result(contents=[], resultType="complete"), E, "resources/read", "ttlMs|cacheScope"),
        (result(resultType="input_required"), E, "tools/list", "cannot have the resultType"),
        (result(resultType="complete"), E, "ping", "no client request"),
        ({"jsonrpc": "2.0", "id": 1, "method": "roots/list"}, E, None, "no server request"),
        ({"jsonrpc": "2.0", "error": {"code": -32022, "message": ""}}, E, None, "data"),
        ([result()], C, "ping", "no batches"),
        (listed(title="B"), B, "resources/list", r"newer.*resources\[0\]\.title"),
        (listed(icons=[]), C, "resources/list", "newer.*icons"),
        (listed(annotations={"lastModified": ""}), A, "resources/list", "newer.*lastModified"),
        (result(resultType="complete"), A, "ping", "newer.*resultType"),
        (result(contents=[], ttlMs=0), D, "resources/read", "newer.*ttlMs"),
        (updated(_meta={TAG: 1}), D, None, "newer.*subscriptionId"),
        (updated(_meta={TAG: 1}), A, None, "newer.*subscriptionId"),
        (initialized(completions={}), A, "initialize", "newer.*completions"),
        (initialized(extensions={}), D, "initialize", "newer.*extensions"),
        (called(_meta={}), B, "tools/call", r"newer.*content\[0\]\._meta"),
    ],
)
def test_wrong_frames_fail(message, revision, answers, complaint):
    with pytest.raises(AssertionError, match=complaint):
        assert_official(message, revision, answers)
