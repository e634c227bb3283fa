"""The files that `fuzz` reads and writes."""

from collections.abc import Callable
from json import JSONDecodeError
from pathlib import Path
from typing import TypeVar

import click

from mcp_sub_server.cli.fuzz.options import Options
from mcp_sub_server.runner.reports.junit import to_junit
from mcp_sub_server.runner.reports.markdown import to_markdown
from mcp_sub_server.runner.reports.page import to_page
from mcp_sub_server.runner.reports.results import Report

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


def prepare_outputs(options: Options) -> None:
    """Starts each file as a valid report that is marked partial.

    So a path that cannot be written is found before the run, and a run that is killed leaves
    neither an empty file nor the results of an earlier run.
    """
    # Not a device or a pipe, such as /dev/stdout, whose reader would get two documents.
    files = [it for it in _outputs(options) if it[0].is_file() or not it[0].exists()]
    used = {path.resolve() for path in (options.baseline, options.replay) if path}
    for path, _ in files:
        if path.resolve() in used:
            raise click.UsageError(f"{path} is given to two options, so it would be overwritten")
        used.add(path.resolve())
    unfinished = Report(stopped="it was killed, or is still going")
    try:
        if options.traces:
            options.traces.mkdir(parents=True, exist_ok=True)
        for path, render in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encoded(render(unfinished)))
    except OSError as error:
        raise click.UsageError(cannot_write(error.filename or path, error)) from None


def write_outputs(options: Options, report: Report) -> list[str]:
    """Writes every file that can be written, and returns what went wrong with the others."""
    errors = []
    for path, render in _outputs(options):
        try:
            path.write_bytes(encoded(render(report)))
        except OSError as error:
            errors.append(cannot_write(path, error))
    return errors


def cannot_write(path: object, error: OSError) -> str:
    return f"cannot write {path}: {error.strerror}"


def _outputs(options: Options) -> list[tuple[Path, Callable[[Report], str]]]:
    formats = (options.junit, to_junit), (options.markdown, to_markdown), (options.report, to_page)
    return [(path, render) for path, render in formats if path]
