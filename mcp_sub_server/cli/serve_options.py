"""The options of `serve`, and the settings that they amount to.

Each option has the name of a field of `RunSettings`, `StoreLimits` or `ServerSettings`, which is how
`to_settings` sorts them. Options that contradict each other are refused. An option that only has no
effect beside the others gets a hint in the log, from `ignored_options`.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from mcp_sub_server import workloads
from mcp_sub_server.app import ServerSettings
from mcp_sub_server.cli import outputs
from mcp_sub_server.cli.options import Seconds, all_of, setting
from mcp_sub_server.protocol import jsonrpc, revisions
from mcp_sub_server.protocol.changes import FILTER_KINDS
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.schema import Schemas
from mcp_sub_server.protocol.transports import STDIO, TRANSPORTS
from mcp_sub_server.server.scenarios.settings import (
    MAX_DELAY_SECONDS,
    MAX_INPUT_SECONDS,
    SCENARIOS,
    TRIGGERS,
    RunSettings,
)
from mcp_sub_server.server.store.base import StoreLimits
from mcp_sub_server.trace.log import LEVELS

_RUN, _SERVER, _LIMITS = RunSettings(), ServerSettings(), StoreLimits()
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_COUNT = click.IntRange(1)
_INTERVAL = Seconds(0, MAX_DELAY_SECONDS * 30, min_open=True)
_TAKEN_PATHS = re.compile(r"/*|/(healthz|sse|messages|(api|r|viewer)(/.*)?)/?")


def _path(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if not value:
        return None
    path = "/" + value.removeprefix("/")
    if not re.fullmatch(r"[\w./~-]+", path) or _TAKEN_PATHS.fullmatch(path):
        raise click.BadParameter(f"{value!r} is not a free path, such as /my/mcp.")
    return path


def _origins(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> Any:
    for value in values:
        if not re.fullmatch(r"\*|null|[\w+.-]+://[^/\s]+/?", value):
            raise click.BadParameter(f"{value!r} is not an origin, such as https://example.com.")
    return values


def _host(ctx: click.Context, param: click.Parameter, value: str) -> str:
    try:
        value.encode("idna")
    except UnicodeError:
        raise click.BadParameter(f"{value!r} is not a host name or an address.") from None
    return value.strip("[]")


def _hosts(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> Any:
    for value in values:
        if "/" in value:
            raise click.BadParameter(f"{value!r} is not a host name, such as example.com.")
    return values


def _text(ctx: click.Context, param: click.Parameter, value: str) -> str:
    if re.search("[\ud800-\udfff]", value):  # what Python makes of bytes that it cannot decode
        raise click.BadParameter(f"{value!r} is not valid text.")
    return value


def _token(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"[!-~]+", value):
        raise click.BadParameter("a token is visible ASCII, with no spaces.")
    return value


def _oauth_settings(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> Any:
    """A value is JSON, or else a string."""
    settings = {}
    for name, sign, text in (_text(ctx, param, value).partition("=") for value in values):
        if not sign:
            raise click.BadParameter(f"{name!r} is not NAME=VALUE.")
        try:
            settings[name] = jsonrpc.parse(text.encode())
        except ProtocolError:
            settings[name] = text
    return settings


# fmt: off
serve_options = all_of(
    setting("--host", callback=_host, default=_SERVER.host, help="The address to listen on."),
    setting("--port", type=click.IntRange(0, 65535), default=_SERVER.port, help="0 picks a free one."),
    setting("--path", callback=_path, help="A path to serve beside /mcp."),
    click.option("--stdio", is_flag=True, help="Serve on stdin and stdout, and log to stderr."),
    setting("--scenario", type=click.Choice(SCENARIOS), default=_RUN.scenario, help="What to serve."),
    setting("--root", type=_FOLDER, help="The folder of the files scenario."),
    setting("--revision", "revisions", type=click.Choice(list(revisions.BY_NAME)), multiple=True, help="Know only this revision. Repeatable."),
    setting("--update-delay-seconds", "--update-delay", type=Seconds(0, MAX_DELAY_SECONDS), default=_RUN.update_delay_seconds, help="How long the review takes."),
    setting("--update-on", type=click.Choice(TRIGGERS), default=_RUN.update_on, help="What starts that delay."),
    setting("--initial-status", callback=_text, default=_RUN.initial_status, help="The review's status at first."),
    setting("--updated-status", callback=_text, default=_RUN.updated_status, help="Its status after the update."),
    setting("--send-list-changed/--no-send-list-changed", help="Follow the update with list_changed."),
    setting("--tool/--no-tool", help="Add the tool get_review_status."),
    setting("--json-response/--no-json-response", help="Answer requests as JSON, not over SSE."),
    setting("--strict/--no-strict", help="Refuse a request that breaks a client's MUST."),
    setting("--page-size", type=click.IntRange(1, 10_000), default=_RUN.page_size, help="Items on a page of a list."),
    setting("--input-timeout-seconds", type=Seconds(0, MAX_INPUT_SECONDS, min_open=True), default=_RUN.input_timeout_seconds, help="For a client to answer sampling, elicitation or roots."),
    setting("--honor-kind", "honor_kinds", type=click.Choice(FILTER_KINDS), multiple=True, help="Honour only this part of a filter. Repeatable."),
    setting("--honor-uri", "honor_uris", multiple=True, help="Honour subscriptions only to this URI. Repeatable."),
    setting("--refuse-listen/--no-refuse-listen", help="Refuse every subscription."),
    setting("--oauth/--no-oauth", help="Make clients sign in, to a test authorization server that protects nothing."),
    click.option("--oauth-set", multiple=True, metavar="NAME=VALUE", callback=_oauth_settings, help="Change a setting of --oauth, such as token_seconds=30. Repeatable."),
    setting("--case", help="Apply a fault case: see the cases command."),
    setting("--workload", type=click.Choice(list(workloads.NAMES)), help="What a case expects the client to do. By default, the first that has the case."),
    setting("--log-level", type=click.Choice(LEVELS, case_sensitive=False), default=_SERVER.log_level, help="The least that is logged."),
    setting("--wire/--no-wire", help="Print every exchange as it crossed the wire."),
    setting("--trace", type=outputs.FILE, help="Add the trace to this file."),
    click.option("--schemas", type=_FOLDER, help="Validate with the official schemas in this folder."),
    setting("--allow-origin", "allow_origins", multiple=True, callback=_origins, help="Let this web origin in, with CORS. Repeatable."),
    setting("--allow-host", "allow_hosts", multiple=True, callback=_hosts, help="Answer to this host name too. Repeatable."),
    setting("--token", callback=_token, help="Require this bearer token."),
    setting("--redis", metavar="URL", help="Keep all state in Redis, to run as one of several replicas."),
    setting("--keep-alive-seconds", type=_INTERVAL, default=_SERVER.keep_alive_seconds, help="Between comments on an idle stream."),
    setting("--max-body-bytes", type=_COUNT, default=_SERVER.max_body_bytes, help="Of one message."),
    setting("--max-streams", type=_COUNT, default=_SERVER.max_streams, help="Open at once."),
    setting("--max-sessions", type=_COUNT, default=_LIMITS.max_sessions, help="Of all runs together."),
    setting("--max-runs", type=_COUNT, default=_LIMITS.max_runs, help="Beside the default run."),
    setting("--max-backlog", type=_COUNT, default=_LIMITS.max_backlog, help="Distinct changes that may wait for a stalled subscriber."),
    setting("--session-idle-seconds", type=_INTERVAL, default=_LIMITS.session_idle_seconds, help="Until an unused session ends."),
    setting("--run-idle-seconds", type=_INTERVAL, default=_LIMITS.run_idle_seconds, help="Until an unused run ends."),
)
# fmt: on


def to_settings(options: dict[str, Any]) -> ServerSettings:
    def take(kind: Any) -> dict[str, Any]:
        names = [field.name for field in fields(kind) if field.name in options]
        values = {name: options.pop(name) for name in names}
        # Empty means unset. An empty host, above all, must not come to mean every interface.
        return {name: value for name, value in values.items() if value not in ((), None, "")}

    options["oauth"] = options.pop("oauth_set") or options["oauth"]
    given = {k: list(v) if isinstance(v, tuple) else v for k, v in take(RunSettings).items()}
    run, limits = _RUN.merged(given), StoreLimits(**take(StoreLimits))
    settings = ServerSettings(run, limits=limits, **take(ServerSettings))
    if run.scenario == "files" and settings.root is None:
        raise click.UsageError("--scenario files needs --root DIR")
    if run.case is not None:
        _check_transport_of(run.case, stdio=settings.stdio)
    if settings.stdio and settings.redis:
        raise click.UsageError("--redis is for replicas on HTTP, and cannot go with --stdio")
    for name in run.revisions if settings.schemas else ():
        try:
            Schemas(settings.schemas)[revisions.BY_NAME[name]].checker("JSONRPCRequest")
        except (OSError, ValueError, KeyError, TypeError) as error:
            message = f"--schemas: {name}/schema.json is not an official schema: {error}"
            raise click.UsageError(message.partition("\n")[0]) from None
    if settings.stdio:
        outputs.refuse_trace_on_stdout(settings.trace)
    outputs.check({"--trace": settings.trace})
    return settings


def _check_transport_of(case_id: str, *, stdio: bool) -> None:
    """On another transport the case would never fire, and the client would seem to cope."""
    from mcp_sub_server.workloads.catalogue import find  # most servers never need it

    try:
        transports = TRANSPORTS if case_id == "control" else find(case_id).transports
    except ProtocolError as error:
        raise click.UsageError(str(error)) from None
    if not any((transport == STDIO) == stdio for transport in transports):
        remedy = "cannot go with" if stdio else "needs"
        raise click.UsageError(f"the case {case_id} {remedy} --stdio")


# Options that have no effect

_REVIEW_OPTIONS = (
    "update_delay_seconds",
    "update_on",
    "initial_status",
    "updated_status",
    "send_list_changed",
    "tool",
)
_HTTP_OPTIONS = (
    "host",
    "port",
    "path",
    "json_response",
    "allow_origins",
    "allow_hosts",
    "token",
    "keep_alive_seconds",
    "max_runs",
    "run_idle_seconds",
)


def ignored_options(context: click.Context, settings: ServerSettings) -> list[str]:
    """One log line for each."""
    given: Mapping[str | None, str] = {
        option.name: option.opts[0]
        for option in context.command.params
        if context.get_parameter_source(option.name or "") is not ParameterSource.DEFAULT
    }
    reasons = dict(_reasons(settings))
    hints = [
        f"{flag} has no effect {reasons[name]}" for name, flag in given.items() if name in reasons
    ]
    if settings.root and settings.run.scenario != "files":
        hints.append("/mcp serves the files of --root only with --scenario files")
    return [f"[hint] {hint}" for hint in hints]


def _reasons(settings: ServerSettings) -> Iterator[tuple[str | None, str]]:
    """An option's name, and why it is ignored. If it has two reasons, the later is shown."""
    run = settings.run
    if run.update_on == "manual":
        yield "update_delay_seconds", "with --update-on manual"
    if run.case is not None:
        yield from ((name, "with --case, which has its own scenario") for name in _REVIEW_OPTIONS)
        yield "tool", "with --case: for a tool, use --workload tools or --workload call"
    else:
        yield "workload", "without --case"
    if run.scenario != "review":
        yield from ((name, f"with --scenario {run.scenario}") for name in _REVIEW_OPTIONS)
    if run.scenario != "conformance":
        yield "input_timeout_seconds", "without --scenario conformance"
    if run.refuse_listen:
        yield "honor_uris", "with --refuse-listen"
    elif "resourceSubscriptions" not in run.honor_kinds:
        yield "honor_uris", "without --honor-kind resourceSubscriptions"
    if settings.stdio:
        yield from ((name, "with --stdio") for name in _HTTP_OPTIONS)
