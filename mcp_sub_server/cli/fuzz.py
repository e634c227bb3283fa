"""`fuzz`: put a client through the catalogue, or through mutations, and grade what it does."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click
import orjson
from click.core import ParameterSource

from mcp_sub_server.cli.cases import select
from mcp_sub_server.cli.fuzz_summary import print_summary, progress_bar
from mcp_sub_server.cli.options import Seconds, split_command
from mcp_sub_server.drivers.driver import CommandDriver
from mcp_sub_server.drivers.process import StartError, run_interruptibly
from mcp_sub_server.faults.case import HTTP_SSE, STREAMABLE, TRANSPORTS, Case
from mcp_sub_server.faults.catalogue import CASES
from mcp_sub_server.faults.mutant import from_replay
from mcp_sub_server.fuzz.campaign import DEFAULT_DEADLINE, Campaign, applicable, column_of
from mcp_sub_server.fuzz.case_runner import MAX_JOBS, Subject, open_runner
from mcp_sub_server.fuzz.mutation import run_mutations
from mcp_sub_server.fuzz.reports import results as stored
from mcp_sub_server.fuzz.reports.junit import to_junit
from mcp_sub_server.fuzz.reports.page import to_page
from mcp_sub_server.fuzz.reports.results import Result
from mcp_sub_server.protocol.revisions import BY_NAME

T = TypeVar("T")
Columns = list[tuple[Subject, list[Result]]]

_MAX_FILE_BYTES = 64 * 2**20
_SHORT_NAMES = {"http": STREAMABLE, "sse": HTTP_SSE}
_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@dataclass(frozen=True, slots=True)
class _Options:
    words: tuple[str, ...]
    clients: tuple[str, ...]
    globs: tuple[str, ...]
    revisions: tuple[str, ...]
    transports: tuple[str, ...]
    jobs: int
    deadline: float
    baseline: Path | None
    junit: Path | None
    report: Path | None
    traces: Path | None
    as_json: bool
    mutations: int | None
    seed: int
    out: Path
    replay: Path | None


@click.command("fuzz", context_settings={"allow_interspersed_args": False, "show_default": True})
@click.argument("words", metavar="-- COMMAND...", nargs=-1)
@click.option("--cases", "globs", metavar="GLOB", multiple=True, help="Only these. Repeatable.")
@click.option(
    "--revision",
    "revisions",
    type=click.Choice([*BY_NAME, "all"]),
    multiple=True,
    help="Repeatable. By default, the one that the client chooses.",
)
@click.option(
    "--transport",
    "transports",
    type=click.Choice([*TRANSPORTS, *_SHORT_NAMES]),
    multiple=True,
    help=f"Repeatable. By default, {STREAMABLE}.",
)
@click.option(
    "--client",
    "clients",
    metavar="NAME=COMMAND",
    multiple=True,
    help="Another client to compare. Repeatable.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1, MAX_JOBS),
    default=min(4 * (os.cpu_count() or 1), 16),
    help="Cases at once.",
)
@click.option(
    "--deadline",
    type=Seconds(0, 600, min_open=True),
    default=DEFAULT_DEADLINE,
    help="How long a client may go without a step forward.",
)
@click.option("--baseline", type=_INPUT, help="Known results, as --json printed them.")
@click.option("--junit", type=_OUTPUT, help="Write JUnit XML here.")
@click.option("--report", type=_OUTPUT, help="Write an HTML report here.")
@click.option("--traces", type=_FOLDER, help="Write each case's trace into this folder.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON, alone on stdout.")
@click.option(
    "--mutations",
    type=click.IntRange(1, 100_000),
    help="Run so many mutations instead of the catalogue.",
)
@click.option("--seed", type=click.IntRange(0), default=1, help="Of the mutations.")
@click.option(
    "--out",
    type=_FOLDER,
    default="fuzz-findings",
    help="Where a mutation that broke the client is saved.",
)
@click.option("--replay", type=_INPUT, help="Run a saved mutation.")
def command(**given: Any) -> None:
    """Grade a client on malformed and awkward traffic.

    COMMAND gets the server's URL in place of {url}, or else as its last argument. It subscribes to
    every resource, reads each, and reads again what is reported updated. It prints each text as a
    line {"uri", "text"}, exits 0 once one has "status: reviewed", and 3 on an error of its library.

    Exits 1 for a fail or fragile outside the baseline, and 2 for wrong usage or a failed control.
    """
    options = _Options(**given)
    subjects, cases = _plan(options)
    baseline = (
        _load("--baseline", options.baseline, stored.read_baseline) if options.baseline else []
    )
    try:
        _prepare_outputs(options)
        columns = run_interruptibly(_run(options, subjects, cases))
        results = [result for _, its in columns for result in its]
        stale = stored.apply_baseline(baseline, results, CASES)
        _present(options, columns, stale)
    except StartError as error:
        raise click.UsageError(str(error)) from None
    except OSError as error:
        raise click.UsageError(f"cannot write {error.filename}: {error.strerror}") from None
    if any(subject.habits.problem for subject, _ in columns):
        sys.exit(2)
    sys.exit(1 if any(result.is_new_problem for result in results) else 0)


def _load(flag: str, path: Path, read: Callable[[bytes], T]) -> T:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_FILE_BYTES} bytes")
        return read(path.read_bytes())
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise click.UsageError(f"{flag} {path}: {error}") from None


def _clients(options: _Options) -> dict[str, Sequence[str]]:
    clients: dict[str, Sequence[str]] = {"": options.words} if options.words else {}
    for client in options.clients:
        name, _, line = client.partition("=")
        try:
            words = split_command(line)
        except ValueError as error:
            raise click.UsageError(f"--client {name}: {error}") from None
        if not name or not words or name in clients:
            raise click.UsageError(
                f"--client takes NAME=COMMAND, with a name of its own: {client!r}"
            )
        clients[name] = words
    if not clients:
        raise click.UsageError(
            "name the client to test: mcp-sub-server fuzz -- python my_client.py"
        )
    return clients


def _plan(options: _Options) -> tuple[list[Subject], list[Case]]:
    if sum(map(bool, (options.globs, options.mutations, options.replay))) > 1:
        raise click.UsageError("--cases, --mutations and --replay exclude each other")
    source = click.get_current_context().get_parameter_source
    for name in () if options.mutations else ("seed", "out"):
        if source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name} needs --mutations")
    revisions: Sequence[str | None] = (
        list(BY_NAME) if "all" in options.revisions else options.revisions
    )
    transports = [_SHORT_NAMES.get(name, name) for name in options.transports]
    cases = select(options.globs)
    if options.replay:
        mutant, revision, transport = _load("--replay", options.replay, from_replay)
        revisions, transports = revisions or [revision], transports or [transport]
        cases = [mutant.as_case("mutation/replay")]
    subjects = [
        Subject(name, CommandDriver(words), transport, revision)
        for name, words in _clients(options).items()
        for transport in dict.fromkeys(transports or [STREAMABLE])
        for revision in dict.fromkeys(revisions or [None])
    ]
    if usable := [subject for subject in subjects if applicable(subject, cases)]:
        return usable, cases
    raise _none_applies(subjects[0], cases)


def _none_applies(subject: Subject, cases: Sequence[Case]) -> click.UsageError:
    case, where = cases[0], " over ".join(filter(None, (subject.revision, subject.transport)))
    needs = f"--revision {' or '.join(revision.name for revision in case.revisions)}"
    if subject.transport not in case.transports:
        needs = f"--transport {' or '.join(case.transports)}"
    elif subject.transport == HTTP_SSE and subject.revision and BY_NAME[subject.revision].modern:
        needs = "a legacy --revision there"
    return click.UsageError(f"no chosen case applies to {where}: {case.id} needs {needs}")


def _prepare_outputs(options: _Options) -> None:
    """A path that cannot be written should say so before the run, not after it."""
    if options.traces:
        options.traces.mkdir(parents=True, exist_ok=True)
    for path in filter(None, (options.junit, options.report)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


async def _run(options: _Options, subjects: list[Subject], cases: list[Case]) -> Columns:
    columns: Columns = []
    async with open_runner(options.deadline, options.jobs) as runner:
        campaign = Campaign(runner, keep_logs=bool(options.report), traces=options.traces)
        with progress_bar() as bar:
            task = bar.add_task("control", total=None)
            campaign.on_result = lambda _: bar.advance(task)
            for subject in subjects:
                bar.reset(task, description="control", total=1)
                subject = await campaign.control(subject)
                chosen = applicable(subject, cases)
                bar.reset(task, description="cases", total=options.mutations or len(chosen))
                if options.mutations:
                    work = run_mutations(
                        campaign, subject, options.mutations, options.seed, options.out
                    )
                else:
                    work = campaign.run(subject, chosen)
                columns.append((subject, await work))
    if not any(results or subject.habits.problem for subject, results in columns):
        raise _none_applies(columns[0][0], cases)
    for result in (it for _, its in columns for it in its) if options.replay else ():
        result.command = campaign.command(columns[0][0], "--replay", str(options.replay))
    return columns


def _present(options: _Options, columns: Columns, stale: list[str]) -> None:
    results = [result for _, its in columns for result in its]
    failed = [(column_of(it), it.habits.problem) for it, _ in columns if it.habits.problem]
    print_summary(columns, stale, stderr=options.as_json)
    if options.as_json:
        document = {
            "format": stored.FORMAT,
            "version": stored.VERSION,
            "results": [result.to_json() for result in results],
            "failed_controls": [
                {"client": column, "reason": problem} for column, problem in failed
            ],
            "stale": stale,
        }
        click.echo(orjson.dumps(document, option=orjson.OPT_INDENT_2))
    if options.junit:
        options.junit.write_bytes(to_junit(results, failed))
    if options.report:
        options.report.write_text(to_page(results, failed), "utf-8")
