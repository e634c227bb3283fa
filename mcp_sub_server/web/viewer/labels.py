"""The short label of a record or a message in the sequence diagram."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import member, members
from mcp_sub_server.protocol.oauth import bearer_challenge, parameters_in
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.messages import CheckedMessage, DecodedMessage
from mcp_sub_server.trace.records import Record
from mcp_sub_server.web.viewer.totals import exit_in_words, taps_answer

# Any other event only repeats the request before it, and is hidden at first.
_SHOWN_EVENTS = (
    *("resource/update", "review/restart", "run/reset", "session/end"),
    *("refused", "hint", "error"),
    *("oauth/expire-tokens", "oauth/revoke-tokens", "oauth/forget-clients", "oauth/change-issuer"),
)
_SIGN_IN_STEPS = {
    "resource-metadata": "resource metadata",
    "server-metadata": "issuer metadata",
    "register": "register",
    "authorize": "authorize",
    "token": "token",
    "refresh": "refresh",
}
_ENDINGS = {
    "end": "end of stream",
    "drop": "connection dropped",
    "reset": "connection reset",
    "stall": "dropped, as the client stopped reading",
    "disconnect": "disconnected",
}
_LISTS = ("resources", "resourceTemplates", "tools", "prompts")


class Label(NamedTuple):
    # Chooses the row's look.
    type: str
    title: str
    gist: str = ""
    # Hidden unless every record is asked for.
    minor: bool = False


def of_messages(checks: Sequence[CheckedMessage]) -> Label:
    """For a record that completes one message, a batch, or several that came in one chunk."""
    first = checks[0].message
    if len(checks) == 1 and first.batch is None:
        return _of_message(checks[0])
    titles = ", ".join(_of_message(checked).title for checked in checks[:5])
    if all(checked.message.batch for checked in checks):
        return Label("batch", f"batch of {len(checks)}", titles)
    return Label("batch", f"{len(checks)} messages", titles)


def _of_message(checks: CheckedMessage) -> Label:
    message, value = checks.message, checks.message.value
    if message.not_json:
        return Label("bytes", "not JSON", message.not_json)
    if message.unreadable:
        return Label("bytes", "not checked", message.unreadable)
    if member(value, "method") is not None:
        kind = "request" if "id" in value else "notification"
        return Label(kind, _word(value["method"]), _main_member(members(value, "params")))
    if error := members(value, "error"):
        return Label("error", f"error {show(error.get('code'))}", _word(error.get("message", "")))
    if member(value, "result") is not None:
        title = f"{shorten(checks.method or '')} result".strip()
        return Label("result", title, _main_member(value["result"]))
    return Label("bytes", "not a JSON-RPC message", show(value))


def of_sign_in(message: DecodedMessage) -> Label | None:
    """For a request of a sign-in, its response, or a challenge. None for any other HTTP head."""
    exchange, document = message.exchange, message.document
    if exchange is None:
        return None
    step, status = _SIGN_IN_STEPS.get(exchange.sign_in_step), exchange.status
    if step is None:
        challenge = bearer_challenge(exchange.response_header("WWW-Authenticate") or "")
        if message.sender == "client" or challenge is None:
            return None
        return Label("sign-in", f"{status} challenge", _named(challenge, "error", "scope"))
    if message.sender == "client":
        gist = _named(document or {}, "client_name", "client_id", "scope")
        return Label("sign-in", step, gist or _word(exchange.target))
    if location := exchange.response_header("Location"):
        response = parameters_in(location.partition("?")[2])
        gist = _named(response, "error", "error_description") or _word(location.partition("?")[0])
        title = "code" if "code" in response else f"{status} redirect"
        return Label("sign-in", title, gist, minor=document is not None)
    if document is None:  # only the head so far
        return Label("sign-in", f"{status} for {step}", minor=status < 300)
    if status >= 400:
        return Label(
            "error",
            _word(document.get("error", status)),
            _word(document.get("error_description", "")),
        )
    gist = _named(document, "resource", "issuer", "client_id", "scope", "expires_in")
    return Label("sign-in", f"{step} result", gist)


def _named(values: Mapping[str, Any], *names: str) -> str:
    return " ".join(f"{name}={_word(values[name])}" for name in names if name in values)


def of_record(record: Record) -> Label:
    """For a record that completes no message."""
    fields, text = record.fields, shorten(record.shown_data[:500].decode(errors="replace").strip())
    match record.kind:
        case "request":
            return Label("http", _word(fields["verb"]), _word(record.to_json()["target"]))
        case "out" if fields.get("step") == "head":
            return Label("http", text.partition("\r\n")[0].partition(" ")[2], minor=True)
        case "out" if fields.get("replay") and "method" in fields:
            return Label("bytes", _word(fields["method"]), "replayed")
        case "out" | "in":
            step = _word(fields.get("step", "line"))
            routine = step in ("keep-alive", "priming") or text.startswith(":")  # an SSE comment
            return Label("bytes", "bytes" if step == "raw" else step, text, minor=routine)
        case "close":
            how = _word(fields["how"])
            return Label("close", _ENDINGS.get(how, how), minor=how == "end")
        case "event" if answer := taps_answer(record):
            status, reason = answer
            # The cause comes last, after a URL that may be long.
            return Label("error", f"the tap answered {status}", _word(reason.rpartition(": ")[2]))
        case "event" if fields["event"] == "tap/exit":
            code = fields.get("code")
            return Label("error" if code else "event", f"the server {exit_in_words(code)}")
        case "event":
            name = _word(fields["event"])
            gist = _pairs(record, "event", "client", "session")
            return Label("event", name, gist, minor=name not in _SHOWN_EVENTS)
        case "finding":
            return Label("finding", _word(fields["rule"]), _word(fields["detail"]))
        case "fault":
            return Label("fault", "fault", _word(fields["case"]))
        case "output":
            return Label("output", _word(fields["stream"]), text)
        case "exit":
            ended = f", {_word(fields['ended'])} by the runner" if fields.get("ended") else ""
            return Label("output", "exit", f"code {show(fields.get('code'))}{ended}")
        case "gap":
            return Label("gap", "gap", f"{show(fields['dropped'])} records were dropped here")
    return Label("event", record.kind, _pairs(record))


def _word(value: Any) -> str:
    return shorten(value) if isinstance(value, str) else show(value)


def _pairs(record: Record, *left_out: str) -> str:
    shown = (item for item in record.fields.items() if item[0] not in left_out)
    return shorten(" ".join(f"{name}={_word(value)}" for name, value in shown), 200)


def _main_member(body: Any) -> str:
    """The most informative member of these params, or of this result."""
    for name in ("uri", "name", "protocolVersion", "reason"):
        if isinstance(value := member(body, name), str):
            return shorten(value)
    for name in _LISTS:
        if isinstance(items := member(body, name), list):
            return f"{len(items)} listed"
    for name in ("contents", "content"):
        if isinstance(items := member(body, name), list) and items:
            return _word(member(items[0], "text") or "").replace("\n", " · ")
    if isinstance(versions := member(body, "supportedVersions"), list):
        return shorten(" ".join(map(_word, versions)))
    wanted = members(body, "notifications")
    uris = wanted.get("resourceSubscriptions")
    kinds = [kind for kind, value in wanted.items() if value is True]
    return shorten(" ".join(map(_word, [*(uris if isinstance(uris, list) else ()), *kinds])))
