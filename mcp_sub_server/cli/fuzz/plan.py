"""From the options of `fuzz` to what it runs: which clients, and which cases for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import click
from click.core import ParameterSource

from mcp_sub_server import workloads
from mcp_sub_server.cli.cases import matches, patterns_in, select
from mcp_sub_server.cli.fuzz.clients import drivers_by_name
from mcp_sub_server.cli.fuzz.files import read_input
from mcp_sub_server.cli.fuzz.options import SHORT_TRANSPORT_NAMES, Options
from mcp_sub_server.drivers import conformance_client
from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol.revisions import BY_NAME, LEGACY, MODERN, NEWEST
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.runner.replay import Replay, from_replay
from mcp_sub_server.runner.runner import Subject
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.workloads.base import Workload
from mcp_sub_server.workloads.catalogue import WORKLOADS, workloads_of


@dataclass(frozen=True, slots=True)
class FuzzPlan:
    subjects: Sequence[Subject]
    cases: Sequence[Case]
    # What --cases named.
    patterns: Sequence[str]
    warnings: Sequence[str]
    replay: Replay | None

    def cases_for(self, subject: Subject) -> list[Case]:
        return [case for case in self.cases if not _missing_option(subject, case)]

    def needs_other_era(self, subject: Subject) -> bool:
        """Whether a case could run in the era that the client did not choose."""
        if self.replay or not subject.spoken_revision:
            return False
        others = LEGACY if BY_NAME[subject.spoken_revision].modern else MODERN
        return any(self.cases_for(replace(subject, revision=other.name)) for other in others)

    def warnings_for(self, eras: Sequence[Subject]) -> Iterator[str]:
        """What was asked for, and turns out to fit the client in none of its eras."""
        subject = eras[0]
        if self.replay and subject.spoken_revision not in (None, self.replay.revision):
            found_in = self.replay.revision
            yield f"the replay was found in {found_in}, not in {subject.spoken_revision}"
        runnable = {case.id for each in eras for case in self.cases_for(each)}
        # A case of another workload of this run is that workload's to report.
        ours = subject.workload.task.name
        others = {each.workload.task.name for each in self.subjects} - {ours}
        cases = [c for c in self.cases if ours in (has := workloads_of(c)) or not others & {*has}]
        for pattern in self.patterns:
            named = [case for case in cases if matches(case, pattern)]
            if named and runnable.isdisjoint(case.id for case in named):
                _, needed = _nearest(subject, named)
                yield f"{pattern} was not run for {_where(subject)}: it needs {needed}"

    def nothing_applies(self, subject: Subject) -> str:
        case, needed = _nearest(subject, self.cases)
        return f"no chosen case applies to {_where(subject)}: {case.id} needs {needed}"


def make_plan(options: Options) -> FuzzPlan:
    _refuse_wrong_usage(options)
    revisions: Sequence[str | None] = (
        list(BY_NAME) if "all" in options.revisions else options.revisions
    )
    transports = [SHORT_TRANSPORT_NAMES.get(name, name) for name in options.transports]
    for_agents = next(name for name, workload in WORKLOADS.items() if workload.task.model)
    workload = WORKLOADS[options.workload or (for_agents if options.agents else workloads.DEFAULT)]
    replay = read_input("--replay", options.replay, from_replay) if options.replay else None
    if replay:
        if options.workload not in (None, replay.workload):
            raise click.UsageError(f"{options.replay} is for --workload {replay.workload}")
        revisions = revisions or [None if replay.all_revisions_offered else replay.revision]
        transports, workload = transports or [replay.transport], WORKLOADS[replay.workload]
    cases = [replay.as_case("replay")] if replay else _chosen_cases(options)
    chosen = [workload]
    if (options.adapter or options.conformance_client) and not (options.workload or replay):
        chosen = _every_workload(options, cases)
    if options.trials:
        chosen = [each for each in chosen if each.definitions(NEWEST) and not each.task.signs_in]
        chosen = [each for each in chosen if options.explore or not each.task.needs_adapter]
        if not chosen:
            flag = "--explore" if options.explore else "--mutations"
            raise click.UsageError(f"{flag} does not apply to --workload {options.workload}")
    subjects = [
        Subject(name, driver, transport, each, revision, _tool_name(options, each))
        for name, driver in drivers_by_name(options).items()
        for each in chosen
        for transport in dict.fromkeys(transports or [STREAMABLE])
        for revision in dict.fromkeys(revisions or [None])
    ]
    for subject in subjects:
        if problem := subject.driver.problem(subject.transport, subject.workload.task):
            raise click.UsageError(problem)

    warnings = list(_ignored_options(options, chosen[0]))
    usable: list[Subject] = []
    plan = FuzzPlan(usable, cases, patterns_in(options.globs), warnings, replay)
    for subject in subjects:
        if plan.cases_for(subject):
            usable.append(subject)
        else:
            warnings.append(plan.nothing_applies(subject))
    if not usable:
        raise click.UsageError(plan.nothing_applies(subjects[0]))
    return plan


def _every_workload(options: Options, cases: Sequence[Case]) -> list[type[Workload]]:
    """Those that this sort of client can do, and that have any of the cases."""
    possible = [
        each
        for each in WORKLOADS.values()
        if (each.task.script if options.adapter else each.task.conformance_scenario)
    ]
    wanted = {name for case in cases for name in workloads_of(case)}
    return [each for each in possible if each.task.name in wanted] or possible


def _tool_name(options: Options, workload: type[Workload]) -> str:
    if not workload.takes_tool_name:
        return TOOL.name
    usual = conformance_client.TOOL_NAME if options.conformance_client else TOOL.name
    return options.tool_name or usual


def _refuse_wrong_usage(options: Options) -> None:
    if options.adapter and options.conformance_client:
        raise click.UsageError("--adapter and --conformance-client exclude each other")
    if sum(map(bool, (options.globs, options.explore, options.mutations, options.replay))) > 1:
        raise click.UsageError("--cases, --explore, --mutations and --replay exclude each other")
    if options.explore and options.agents:
        reason = "an agent may rightly act on members such as a tool's annotations"
        raise click.UsageError(f"--explore does not apply to --agent: {reason}")
    source = click.get_current_context().get_parameter_source
    for name in ("seed", "out"):
        if source(name) is ParameterSource.COMMANDLINE and not options.trials:
            raise click.UsageError(f"--{name} needs --mutations or --explore")
    if options.tool_name is not None and not (
        options.tool_name and options.tool_name.isprintable()
    ):
        raise click.UsageError(f"--tool-name takes a name, not {options.tool_name!r}")


def _ignored_options(options: Options, workload: type[Workload]) -> Iterator[str]:
    if options.strict and not options.baseline:
        yield "--strict is ignored without --baseline"
    if options.tool_name and not workload.takes_tool_name:
        yield f"--tool-name is ignored in the {workload.task.name} workload"
    if options.trials or options.replay:
        for flag, given in (("--exclude", options.excluded), ("--smoke", options.smoke)):
            if given:
                yield f"{flag} is ignored, since no case of the catalogue is run"
    elif options.smoke:
        for pattern in patterns_in(options.globs):
            if not any(case.smoke for case in select([pattern])):
                yield f"{pattern} was not run: it is not among the cases of --smoke"


def _chosen_cases(options: Options) -> list[Case]:
    cases = select(options.globs)
    if options.trials:
        return cases
    if options.smoke and not (cases := [case for case in cases if case.smoke]):
        raise click.UsageError("--cases names none of the cases of --smoke")
    excluded = {case.id for case in select(options.excluded) if patterns_in(options.excluded)}
    if not (cases := [case for case in cases if case.id not in excluded]):
        raise click.UsageError("--exclude leaves no case to run")
    return cases


def _missing_option(subject: Subject, case: Case) -> str:
    """The option with which the case would apply to this subject. Empty if it does apply."""
    workload, transport, names = subject.workload, subject.transport, workloads_of(case)
    if names and workload.task.name not in names:  # a replay is not in the catalogue
        return f"--workload {' or '.join(names)}"
    places = list(workload.places(case))
    fitting = [revision.name for revision, each in places if each == transport]
    if fitting and subject.spoken_revision in (None, *fitting):
        return ""
    if fitting:
        return f"--revision {' or '.join(fitting)}"
    return f"--transport {' or '.join(dict.fromkeys(each for _, each in places))}"


def _nearest(subject: Subject, cases: Sequence[Case]) -> tuple[Case, str]:
    """The case that takes the least change to run, with the option that it needs."""
    order = ["--revision", "--transport", "--workload"]
    needs = [(case, _missing_option(subject, case)) for case in cases]
    return min(needs, key=lambda need: order.index(need[1].split()[0]))


def _where(subject: Subject) -> str:
    return " over ".join(filter(None, (subject.spoken_revision, subject.transport)))
