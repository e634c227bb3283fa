"""Standard output, set up once for all commands."""

import io
import os
import sys
from typing import Any

import click

# click would exit with 1, which several commands use for a problem that they found.
_AS_IF_BY_SIGPIPE = 141


class OutputError(click.ClickException):
    """Not an OSError, so that no command takes it for the failure of something else."""

    exit_code = 2


class _Redirected(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # Or what is still buffered would fail again as Python exits, with a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if isinstance(error, BrokenPipeError):  # as after `| head`
                raise click.exceptions.Exit(_AS_IF_BY_SIGPIPE) from None
            raise OutputError(f"cannot write the output: {error.strerror}") from None


def prepare() -> None:
    """A file or a pipe gets UTF-8 on every system, and a failed write raises OutputError."""
    stdout = sys.__stdout__
    if stdout is not None and stdout is sys.stdout and not stdout.isatty():
        buffer = io.BufferedWriter(_Redirected(stdout.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=True)
