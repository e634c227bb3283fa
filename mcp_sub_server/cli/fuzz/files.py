"""The files that `fuzz` reads and writes."""

from collections.abc import Callable
from functools import partial
from json import JSONDecodeError
from pathlib import Path
from typing import TypeVar

import click

from mcp_sub_server.cli import outputs
from mcp_sub_server.cli.fuzz.options import Options
from mcp_sub_server.runner.reports.junit import to_junit
from mcp_sub_server.runner.reports.markdown import to_markdown
from mcp_sub_server.runner.reports.page import to_page
from mcp_sub_server.runner.reports.results import Report
from mcp_sub_server.trace.files import Outputs

T = TypeVar("T")

_MAX_INPUT_BYTES = 64 * 2**20


def read_input(flag: str, path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_INPUT_BYTES + 1)
        if len(data) > _MAX_INPUT_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_INPUT_BYTES} bytes")
        if not data:
            raise ValueError("the file is empty")
        return parse(data)
    except JSONDecodeError as error:
        raise click.UsageError(f"{flag} {path} is not JSON: {error}") from None
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise click.UsageError(f"{flag} {path}: {error}") from None


def encoded(text: str) -> bytes:
    """An argument that was not UTF-8 may be quoted in a report. Each such byte becomes "?"."""
    return text.encode(errors="replace")


def check_outputs(options: Options) -> Outputs:
    uses = [*options.words, *options.clients, *options.bridges]
    uses += [str(path) for path in (options.baseline, options.replay) if path]
    uses += [word for agent in options.agents for word in outputs.used_by_profile(agent)]
    return outputs.check(
        {option: path for option, path, _ in _reports(options)},
        folders={"--traces": options.traces, "--out": options.out if options.trials else None},
        uses=uses,
    )


def write_reports(options: Options, report: Report, files: Outputs) -> None:
    """A run that did not get as far as its first case leaves the earlier reports alone."""
    for option, path, render in _reports(options):
        if path and report.suites:
            files.write(option, path, encoded(render(report)))


def _reports(options: Options) -> list[tuple[str, Path | None, Callable[[Report], str]]]:
    return [
        ("--junit", options.junit, to_junit),
        ("--markdown", options.markdown, to_markdown),
        ("--report", options.report, partial(to_page, path=options.report)),
    ]
