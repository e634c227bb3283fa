"""From the options of `fuzz` to what it runs: which clients, and which cases for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click
from click.core import ParameterSource

from mcp_sub_server.cli.cases import matches, patterns_in, select
from mcp_sub_server.cli.fuzz.files import read_input
from mcp_sub_server.cli.fuzz.options import SHORT_TRANSPORT_NAMES, Options
from mcp_sub_server.cli.options import split_command
from mcp_sub_server.drivers.driver import CommandDriver, Driver
from mcp_sub_server.faults.case import HTTP_SSE, STREAMABLE, Case
from mcp_sub_server.faults.mutation.replay import from_replay
from mcp_sub_server.fuzz.campaign import spoken_revision
from mcp_sub_server.fuzz.case_runner import Subject
from mcp_sub_server.protocol.revisions import BY_NAME


@dataclass(frozen=True, slots=True)
class Plan:
    subjects: Sequence[Subject]
    cases: Sequence[Case]
    # What --cases named.
    patterns: Sequence[str]
    warnings: Sequence[str]

    def cases_for(self, subject: Subject) -> list[Case]:
        return [case for case in self.cases if not _missing_option(subject, case)]

    def not_run(self, subject: Subject) -> Iterator[str]:
        """A warning for each case or group that was named, and does not apply to the subject."""
        for pattern in self.patterns:
            named = [case for case in self.cases if matches(case, pattern)]
            if named and all(_missing_option(subject, case) for case in named):
                needed = _missing_option(subject, named[0])
                yield f"{pattern} was not run for {_where(subject)}: it needs {needed}"

    def nothing_applies(self, subject: Subject) -> str:
        case = self.cases[0]
        needed = _missing_option(subject, case)
        return f"no chosen case applies to {_where(subject)}: {case.id} needs {needed}"


def make_plan(options: Options) -> Plan:
    _refuse_conflicts(options)
    revisions: Sequence[str | None] = (
        list(BY_NAME) if "all" in options.revisions else options.revisions
    )
    transports = [SHORT_TRANSPORT_NAMES.get(name, name) for name in options.transports]
    if options.replay:
        mutant, revision, transport, *_ = read_input("--replay", options.replay, from_replay)
        revisions, transports = revisions or [revision], transports or [transport]
        cases = [mutant.as_case("mutation/replay")]
    else:
        cases = _chosen_cases(options)
    subjects = [
        Subject(name, driver, transport, revision)
        for name, driver in _drivers(options).items()
        for transport in dict.fromkeys(transports or [STREAMABLE])
        for revision in dict.fromkeys(revisions or [None])
    ]
    warnings = list(_ignored_options(options))
    usable: list[Subject] = []
    plan = Plan(usable, cases, patterns_in(options.globs), warnings)
    for subject in subjects:
        if plan.cases_for(subject):
            usable.append(subject)
        else:
            warnings.append(plan.nothing_applies(subject))
    if not usable:
        raise click.UsageError(plan.nothing_applies(subjects[0]))
    return plan


def _refuse_conflicts(options: Options) -> None:
    if sum(map(bool, (options.globs, options.mutations, options.replay))) > 1:
        raise click.UsageError("--cases, --mutations and --replay exclude each other")
    source = click.get_current_context().get_parameter_source
    for name in ("seed", "out"):
        if source(name) is ParameterSource.COMMANDLINE and not options.mutations:
            raise click.UsageError(f"--{name} needs --mutations")


def _ignored_options(options: Options) -> Iterator[str]:
    if options.strict and not options.baseline:
        yield "--strict is ignored without --baseline"
    if options.excluded and (options.mutations or options.replay):
        yield "--exclude is ignored, since no case of the catalogue is run"


def _chosen_cases(options: Options) -> list[Case]:
    cases = select(options.globs)
    if patterns_in(options.excluded) and not options.mutations:
        excluded = {case.id for case in select(options.excluded)}
        cases = [case for case in cases if case.id not in excluded]
    if not cases:
        raise click.UsageError("--exclude leaves no case to run")
    return cases


def _drivers(options: Options) -> dict[str, Driver]:
    """By the client's name. An empty name is replaced by the one that the client gives."""
    drivers: dict[str, Driver] = {"": CommandDriver(options.words)} if options.words else {}
    for client in options.clients:
        name, _, line = client.partition("=")
        words = _words_of(f"--client {name}", line)
        if not name or not words or name in drivers:
            raise click.UsageError(
                f"--client takes NAME=COMMAND, with a name of its own: {client!r}"
            )
        drivers[name] = CommandDriver(words)
    if not drivers:
        raise click.UsageError(
            "name the client to test: mcp-sub-server fuzz -- python my_client.py"
        )
    return drivers


def _words_of(option: str, line: str) -> list[str]:
    try:
        return split_command(line)
    except ValueError as error:
        raise click.UsageError(f"{option}: {error}") from None


def _missing_option(subject: Subject, case: Case) -> str:
    """The option with which the case would apply to this subject. Empty if it does apply."""
    if subject.transport not in case.transports:
        return f"--transport {' or '.join(case.transports)}"
    revision = spoken_revision(subject)
    if revision is None or case.applies(BY_NAME[revision], subject.transport):
        return ""
    if fitting := [it.name for it in case.revisions if case.applies(it, subject.transport)]:
        return f"--revision {' or '.join(fitting)}"
    return f"--transport {' or '.join(it for it in case.transports if it != HTTP_SSE)}"


def _where(subject: Subject) -> str:
    return " over ".join(filter(None, (spoken_revision(subject), subject.transport)))
