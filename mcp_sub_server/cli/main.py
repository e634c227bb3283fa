"""The `mcp-sub-server` command, which is `serve` unless another command is named.

Each command is a module of this package, which is imported only when the command is run. What they
all share is set up here: credentials on the command line are noted for redaction, standard output
is UTF-8, and an error is one line that names its cause.
"""

import gc
import io
import os
import re
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from mcp_sub_server import __version__
from mcp_sub_server.trace import redaction
from mcp_sub_server.trace.log import printable

# By what a user wants to do, as in the README. Each is the `command` of the module with its name.
GROUPS = {
    "Run a correct server or client": ("serve", "watch"),
    "Find bugs in a client, an agent or a bridge": ("fuzz", "adapters", "cases"),
    "Compare two results, or report a bug": ("compare", "export"),
    "See whether a client subscribes": ("probe", "matrix"),
    "Test a server's subscriptions": ("audit",),
    "Explain a log or live traffic": ("check", "view", "tap"),
}
COMMANDS = tuple(name for names in GROUPS.values() for name in names)
# Python reads each byte that it cannot decode as a surrogate.
_NOT_UTF_8 = re.compile("[\ud800-\udfff]")


def _import_aiohttp_without_certificates() -> None:
    """It loads the system's twice, for a client that `serve` never uses: a fifth of start-up."""
    chosen = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    import_module("aiohttp")
    if chosen is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = chosen


def _import_serve() -> None:
    """Importing leaves almost no garbage, so collecting meanwhile would only slow the start."""
    gc.disable()
    try:
        _import_aiohttp_without_certificates()
        import_module("mcp_sub_server.cli.serve")
        gc.freeze()
    finally:
        gc.enable()


def _command(name: str) -> click.Command:
    command: click.Command = import_module(f"mcp_sub_server.cli.{name}").command
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return _command(name) if name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for purpose, names in GROUPS.items():
            with formatter.section(purpose):
                formatter.write_dl(
                    [(name.ljust(width), _command(name).get_short_help_str(100)) for name in names]
                )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own_options = ("-h", "--help", "--version")
        if not args or (args[0].startswith("-") and args[0] not in own_options):
            args = ["serve", *args]
        if args[0] not in (*COMMANDS, *own_options):
            raise click.UsageError(f"no command {args[0]!r}: name one of {', '.join(COMMANDS)}")
        redaction.remember_given(args, os.environ)
        if args[0] == "serve":
            _import_serve()
        return super().parse_args(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="mcp-sub-server")
def commands() -> None:
    """A wire-exact MCP reference server and client test bench.

    With no command it serves: see `mcp-sub-server serve --help`.
    """


def main() -> None:
    _prepare_stdout()
    try:
        sys.exit(commands.main(prog_name="mcp-sub-server", standalone_mode=False))
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except (TypeError, UnicodeError):
        # A path may be any bytes, so this is no error until the argument has to become text.
        if not (argument := next(filter(_NOT_UTF_8.search, sys.argv[1:]), None)):
            raise
        _fail(f"the argument {os.fsencode(argument)!r} is not UTF-8", click.UsageError.exit_code)


def _fail(cause: str, exit_code: int) -> NoReturn:
    """One line that names the cause, without click's usage text around it."""
    click.echo(f"error: {printable(cause)}", err=True)
    sys.exit(exit_code)


# Standard output

# click would exit with 1, which several commands use for a problem that they found.
_AS_IF_BY_SIGPIPE = 141


class OutputError(click.ClickException):
    """Not an OSError, so that no command takes it for the failure of something else."""

    exit_code = 2


class _RedirectedStdout(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # Or what is still buffered would fail again as Python exits, with a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if isinstance(error, BrokenPipeError):  # as after `| head`
                raise click.exceptions.Exit(_AS_IF_BY_SIGPIPE) from None
            raise OutputError(f"cannot write the output: {error.strerror}") from None


def _prepare_stdout() -> None:
    """A file or a pipe gets UTF-8 on every system, and a failed write raises OutputError."""
    stdout = sys.__stdout__
    if stdout is not None and stdout is sys.stdout and not stdout.isatty():
        buffer = io.BufferedWriter(_RedirectedStdout(stdout.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=True)
