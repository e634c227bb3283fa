"""The options that name a file to write. trace/files.py has the rules, and does the writing."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import click

from mcp_sub_server.trace import files
from mcp_sub_server.trace.files import Outputs
from mcp_sub_server.trace.records import Record, Sink

FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
FOLDER = click.Path(file_okay=False, readable=False, path_type=Path)

# A file's name inside one argument, as in `sh -c "python 'my server.py'"` or `--config=a.json`.
_NAME = re.compile(r""""([^"]+)"|'([^']+)'|([^\s"'=;|&<>()]+)""")
_MAX_NAMED_FAILURES = 3
_MAX_WAITING_RECORDS = 1000


def check(
    paths: Mapping[str, Path | None],
    *,
    folders: Mapping[str, Path | None] = {},
    uses: Iterable[str] = (),
) -> Outputs:
    """Refuses now what could not be written later. The keys are options, such as "--junit".

    `uses` are the arguments that say what the command runs and reads.
    """
    outputs = Outputs([Path(name) for name in _names_in(uses) if os.path.isfile(name)])
    for option, path in {**paths, **folders}.items():
        if path is None:
            continue
        try:
            outputs.claim(option, path, is_folder=option in folders)
            if option == "--trace":
                files.check_trace(path)
        except OSError as error:
            raise click.UsageError(files.cannot_write(path, error)) from None
    return outputs


def used_by_profile(choice: str) -> list[str]:
    """An agent profile's own file, and the arguments that it runs."""
    from mcp_sub_server.drivers import profiles  # `serve` never needs it

    profile = profiles.find(choice)
    words = [choice]
    for variant in filter(None, (profile, profile.stdio)):
        words += [*variant.command_for({}), *variant.env_for({}).values()]
    return words


def _names_in(arguments: Iterable[str]) -> Iterator[str]:
    for argument in arguments:
        parts = ["".join(groups) for groups in _NAME.findall(argument)]
        for name in (argument, argument.partition("=")[2], *parts):
            yield from (name, shutil.which(name) or name)


def refuse_trace_on_stdout(trace: Path | None) -> None:
    """For stdio, where stdout must carry nothing but MCP messages."""
    if trace and files.own_descriptor(trace) == 1 and not trace.is_char_device():
        raise click.UsageError("--trace cannot go to stdout, which carries the MCP messages")


def raise_failures(outputs: Outputs, cause: str = "") -> None:
    """Call it once the results are printed. `cause` is what else went wrong, if anything."""
    failures = list(dict.fromkeys(outputs.failures))
    if more := len(failures[_MAX_NAMED_FAILURES:]):
        # The last are the reports, which matter most.
        failures = [*failures[-_MAX_NAMED_FAILURES:], f"and {more} more"]
    if message := "; ".join(filter(None, (cause, *failures))):
        raise click.UsageError(message)


class ClientTrace(ExitStack):
    """The sink of `watch` and `audit`. It touches the file only once there is a server."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.reached_server = False
        self._path = path
        self._file: Sink | None = None
        self._waiting: list[tuple[str, Record]] = []

    def __call__(self, run_id: str, record: Record) -> None:
        # Only a stdio server that has started is written to, and only a live one answers.
        if not self.reached_server and record.kind in ("in", "out"):
            self.reached_server = True
            self._open()
        if self._file:
            self._file(run_id, record)
        elif not self.reached_server and len(self._waiting) < _MAX_WAITING_RECORDS:
            self._waiting.append((run_id, record))

    def _open(self) -> None:
        try:
            if self._path:
                self._file = self.enter_context(files.trace_file(self._path, self._warn))
                for run_id, record in self._waiting:
                    self._file(run_id, record)
        except OSError as error:
            self._warn(error)

    def _warn(self, error: OSError) -> None:
        click.echo(f"warning: {str(self._path)!r} gets no more records: {error.strerror}", err=True)
