"""The `fuzz` command from start to end: plan, run, compare with the baseline, report."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any

import click

from mcp_sub_server import workloads
from mcp_sub_server.app import open_runner
from mcp_sub_server.cli.fuzz import files
from mcp_sub_server.cli.fuzz.options import Options, fuzz_options
from mcp_sub_server.cli.fuzz.plan import FuzzPlan, make_plan
from mcp_sub_server.cli.fuzz.summary import print_summary, progress_bar
from mcp_sub_server.cli.outputs import raise_failures
from mcp_sub_server.drivers.process import StartError, run_interruptibly
from mcp_sub_server.runner.campaign import Campaign, together
from mcp_sub_server.runner.reports.baseline import apply_baseline
from mcp_sub_server.runner.reports.comparison import read_results
from mcp_sub_server.runner.reports.results import Report, to_json
from mcp_sub_server.runner.runner import DEFAULT_ADAPTER_JOBS, DEFAULT_JOBS, Subject
from mcp_sub_server.runner.search import Exploration, MutationSearch
from mcp_sub_server.runner.suite_run import SuiteRun
from mcp_sub_server.trace.files import Outputs
from mcp_sub_server.trace.log import printable

_INTERRUPTED = 130


@click.command("fuzz", context_settings={"allow_interspersed_args": False, "show_default": True})
@fuzz_options
def command(**given: Any) -> None:
    """Grade a client on malformed and awkward traffic.

    COMMAND gets the server's URL in place of {url}, or else as its last argument. It exits 3 on an
    error of its library. What else it does depends on --workload:

    {workloads}

    Each case runs in each era that the client speaks. Exits 1 for a fail or a fragile, or with
    --baseline for whatever got worse; 2 for wrong usage or a run that tested nothing; and 130 when
    interrupted, after writing the results so far.
    """
    options = Options(**given)
    plan = make_plan(options)
    baseline = options.baseline and files.read_input("--baseline", options.baseline, read_results)
    outputs = files.check_outputs(options)
    report = Report(strict=options.strict)
    _warn(report, plan.warnings)
    if baseline and baseline.get("partial"):
        _warn(report, ["the baseline is from a partial run, so it may lack known problems"])

    interrupted, error = False, ""
    try:
        run_interruptibly(_run(options, plan, report, outputs))
    except KeyboardInterrupt:
        interrupted, report.stopped = True, "interrupted"
    except (StartError, OSError) as failure:
        error = report.stopped = str(failure)
    except Exception:
        report.stopped = "an error in mcp-sub-server itself"
        files.write_reports(options, report, outputs)
        raise

    if baseline:
        apply_baseline(baseline, report, [] if options.trials else [case.id for case in plan.cases])
    if options.report and not report.stopped:
        from mcp_sub_server.cli.export import add_scripts  # late, since it imports this package

        with suppress(KeyboardInterrupt, OSError):  # the report is of use without them
            run_interruptibly(add_scripts(report, options.replay))
    # The files first: they must not be lost if stdout has been closed.
    files.write_reports(options, report, outputs)
    if report.results or not error:
        if options.as_json:
            click.echo(files.encoded(to_json(report)), nl=False)
        print_summary(report, stderr=options.as_json, verbose=options.verbose)
    raise_failures(outputs, error)
    sys.exit(_INTERRUPTED if interrupted else report.exit_code)


_CONTRACTS = "\n\n    ".join(f"{name}: {text}" for name, text in workloads.NAMES.items())
command.help = (command.help or "").replace("{workloads}", _CONTRACTS)


async def _run(options: Options, plan: FuzzPlan, report: Report, outputs: Outputs) -> None:
    jobs = options.jobs or (DEFAULT_ADAPTER_JOBS if options.adapter else DEFAULT_JOBS)
    async with open_runner(options.deadline, jobs) as runner:
        with progress_bar() as show_progress:
            keep_logs = bool(options.report)
            campaign = Campaign(runner, report, keep_logs, options.traces, show_progress, outputs)
            for _, subjects in groupby(plan.subjects, lambda subject: subject.driver):
                await _test_client(options, plan, campaign, subjects)
    if not report.error:
        untested = [s for s in report.suites if not any(r.is_conclusive for r in s.results)]
        report.warnings += [f"no {s.workload} case was conclusive for {s.name}" for s in untested]


async def _test_client(
    options: Options, plan: FuzzPlan, campaign: Campaign, subjects: Iterable[Subject]
) -> None:
    """Its suites run together, so that the hangs in one leave no core idle."""
    suite_runs = []
    for eras in await together(_control_runs(plan, campaign, each) for each in subjects):
        _warn(campaign.report, plan.warnings_for(eras))
        # With no case in either era, the report still shows the client that was tried.
        tested = [each for each in eras if plan.cases_for(each)] or eras[:1]
        suite_runs += [SuiteRun(campaign, subject) for subject in tested]
    await together(_test_suite(options, plan, each) for each in suite_runs)


async def _control_runs(plan: FuzzPlan, campaign: Campaign, subject: Subject) -> list[Subject]:
    """The subject in each era that it speaks. Only now is it known which cases apply."""
    chosen = await campaign.control(subject)
    other = await campaign.in_other_era(chosen) if plan.needs_other_era(chosen) else None
    return [chosen, other] if other else [chosen]


async def _test_suite(options: Options, plan: FuzzPlan, suite_run: SuiteRun) -> None:
    if options.trials:
        search = Exploration if options.explore else MutationSearch
        await search(suite_run, options.seed, options.out).run(options.trials)
        return
    try:
        await suite_run.run(plan.cases_for(suite_run.subject))
    finally:
        for result in suite_run.suite.results if options.replay else ():
            result.command = suite_run.command("--replay", str(options.replay))


def _warn(report: Report, warnings: Iterable[str]) -> None:
    for warning in warnings:
        if warning not in report.warnings:
            report.warnings.append(warning)
            print(f"warning: {printable(warning)}", file=sys.stderr)
