"""Options of `serve` that were given, but have no effect beside the others."""

from collections.abc import Iterator, Mapping

import click
from click.core import ParameterSource

from mcp_sub_server.app import ServerSettings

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
