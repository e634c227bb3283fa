"""The options of `fuzz`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click

from mcp_sub_server import workloads
from mcp_sub_server.cli.options import Seconds
from mcp_sub_server.cli.outputs import FILE, FOLDER
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.transports import HTTP_SSE, STREAMABLE, TRANSPORTS
from mcp_sub_server.runner.runner import (
    DEFAULT_ADAPTER_JOBS,
    DEFAULT_DEADLINE,
    DEFAULT_JOBS,
    MAX_JOBS,
)

SHORT_TRANSPORT_NAMES = {"http": STREAMABLE, "sse": HTTP_SSE}

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)


@dataclass(frozen=True, slots=True)
class Options:
    words: tuple[str, ...]
    adapter: bool
    conformance_client: bool
    clients: tuple[str, ...]
    agents: tuple[str, ...]
    bridges: tuple[str, ...]
    workload: str | None
    tool_name: str | None
    smoke: bool
    globs: tuple[str, ...]
    excluded: tuple[str, ...]
    revisions: tuple[str, ...]
    transports: tuple[str, ...]
    jobs: int | None
    deadline: float
    baseline: Path | None
    strict: bool
    junit: Path | None
    report: Path | None
    markdown: Path | None
    traces: Path | None
    as_json: bool
    verbose: bool
    explore: int | None
    mutations: int | None
    seed: int
    out: Path
    replay: Path | None

    @property
    def trials(self) -> int:
        """How many are generated, in place of the catalogue."""
        return self.explore or self.mutations or 0


_OPTIONS = (
    click.argument("words", metavar="-- COMMAND...", nargs=-1),
    click.option(
        "--adapter", is_flag=True, help="COMMAND, and that of each --client, is an adapter."
    ),
    click.option(
        "--conformance-client",
        is_flag=True,
        help="COMMAND is an SDK's client for the official conformance suite.",
    ),
    click.option(
        "--workload",
        type=click.Choice(list(workloads.NAMES)),
        help="What the client does. By default subscribe; tools with --agent; all with --adapter.",
    ),
    click.option(
        "--tool-name",
        metavar="NAME",
        help="The tool that the call workload serves. By default, get_review_status.",
    ),
    click.option(
        "--smoke", is_flag=True, help="Only what real servers send, or has broken real clients."
    ),
    click.option(
        "--cases",
        "globs",
        metavar="GLOB",
        multiple=True,
        help="Only these cases. A+B is two at once. Repeatable.",
    ),
    click.option(
        "--exclude", "excluded", metavar="GLOB", multiple=True, help="Not these cases. Repeatable."
    ),
    click.option(
        "--revision",
        "revisions",
        type=click.Choice([*BY_NAME, "all"]),
        multiple=True,
        help="Repeatable. By default, one in each era that the client speaks.",
    ),
    click.option(
        "--transport",
        "transports",
        type=click.Choice([*TRANSPORTS, *SHORT_TRANSPORT_NAMES]),
        multiple=True,
        help=f"Repeatable. By default, {STREAMABLE}.",
    ),
    click.option(
        "--client",
        "clients",
        metavar="NAME=COMMAND",
        multiple=True,
        help="Another client to compare. Repeatable.",
    ),
    click.option(
        "--agent",
        "agents",
        metavar="ID|FILE.toml",
        multiple=True,
        help="Test this agent CLI, with a stand-in for its model. Repeatable.",
    ),
    click.option(
        "--via",
        "bridges",
        metavar="'COMMAND {url}'",
        multiple=True,
        help="Test this stdio-to-HTTP bridge, with our client behind it. Repeatable.",
    ),
    click.option(
        "--jobs",
        type=click.IntRange(1, MAX_JOBS),
        help=f"How many cases run at once. By default {DEFAULT_JOBS},"
        f" or {DEFAULT_ADAPTER_JOBS} with --adapter.",
    ),
    click.option(
        "--deadline",
        type=Seconds(0, 600, min_open=True),
        default=DEFAULT_DEADLINE,
        help="How long a client may go without making progress.",
    ),
    click.option("--baseline", type=INPUT, help="Known results, as --json printed them."),
    click.option(
        "--strict", is_flag=True, help="Also exit 1 if a case of the baseline did not run."
    ),
    click.option("--junit", type=FILE, help="Write JUnit XML here."),
    click.option("--report", type=FILE, help="Write an HTML report here."),
    click.option("--markdown", type=FILE, help="Write a short summary in Markdown here."),
    click.option("--traces", type=FOLDER, help="Write each case's trace into this folder."),
    click.option(
        "--json", "as_json", is_flag=True, help="Print the results as JSON, alone on stdout."
    ),
    click.option(
        "--verbose", "-v", is_flag=True, help="List every result in the summary, passes too."
    ),
    click.option(
        "--explore",
        type=click.IntRange(1, 100_000),
        help="Run this many legal conversations in random spellings instead of the catalogue.",
    ),
    click.option(
        "--mutations",
        type=click.IntRange(1, 100_000),
        help="Run this many mutations instead of the catalogue.",
    ),
    click.option("--seed", type=click.IntRange(0), default=1, help="The seed of either."),
    click.option(
        "--out",
        type=FOLDER,
        default="fuzz-findings",
        help="Where a trial that broke the client is saved.",
    ),
    click.option("--replay", type=INPUT, help="Run a saved trial."),
)


def fuzz_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function
