"""`mcp-sub-server matrix`: the probe, for each agent CLI that is installed."""

import shlex
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import click
import orjson
from rich.console import Console
from rich.text import Text

from mcp_sub_server.app import open_runner
from mcp_sub_server.cli import outputs
from mcp_sub_server.cli.probe import INTERRUPTED, TIMEOUT
from mcp_sub_server.drivers import profiles
from mcp_sub_server.drivers.process import run_interruptibly
from mcp_sub_server.drivers.profiles import Profile
from mcp_sub_server.probe import matrix, matrix_report
from mcp_sub_server.probe.matrix import Row
from mcp_sub_server.trace.files import Outputs
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import dump

DEFAULT_URL = "http://127.0.0.1:8089/mcp"


@click.command(short_help="Probe the agent CLIs that are installed.")
@click.argument("clients", nargs=-1, metavar="[CLIENT]...")
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON object.")
@click.option(
    "--out",
    type=outputs.FOLDER,
    help="Also write matrix.md, matrix.json and a trace of each run into this folder.",
)
@click.option(
    "--timeout", type=TIMEOUT, default=60, show_default=True, help="For each run of a CLI."
)
@click.option("--show", metavar="CLIENT", help="Only print how to connect this client by hand.")
@click.option("--url", default=DEFAULT_URL, show_default=True, help="The server, for --show.")
def command(
    clients: tuple[str, ...],
    markdown: bool,
    as_json: bool,
    out: Path | None,
    timeout: float,
    show: str | None,
    url: str,
) -> int:
    """Probe the installed agent CLIs, with a stand-in model and no account.

    CLIENT is codex, gemini, opencode, copilot, claude, goose or crush (default: all), or the
    .toml file of a profile of your own. Each runs with a temporary HOME and a dummy key.
    """
    if markdown and as_json:
        raise click.UsageError("choose --markdown or --json; --out writes both")
    if url != DEFAULT_URL and show is None:
        raise click.UsageError("--url goes with --show: the matrix runs a server of its own")
    try:
        if show is not None:
            _show(profiles.find(show), url)
            return 0
        names = dict.fromkeys([*(clients or profiles.BUILT_IN), "control"])
        chosen = [profiles.find(name) for name in names]
    except profiles.ProfileError as error:
        raise click.UsageError(str(error)) from None
    ids = [profile.id.lower() for profile in chosen]
    if twice := next((name for name in ids if ids.count(name) > 1), None):
        raise click.UsageError(f"two clients are called {twice}: rename a profile's file")
    uses = [word for name in names for word in outputs.used_by_profile(name)]
    files = outputs.check({}, folders={"--out": out}, uses=uses)
    for name in ("matrix.md", "matrix.json"):
        outputs.check({"--out": out and out / name}, uses=uses)
    rows, partial = _measure(chosen, timeout, out, files, markdown=markdown, as_json=as_json)
    outputs.raise_failures(files)
    if partial:
        return INTERRUPTED
    control = rows[ids.index("control")].assessment
    if control is None or control.level < 7:
        raise click.ClickException("the control fell short of level 7: trust no row of this table")
    return 0


def _measure(
    chosen: list[Profile],
    timeout: float,
    out: Path | None,
    files: Outputs,
    *,
    markdown: bool,
    as_json: bool,
) -> tuple[list[Row], bool]:
    """Prints the rows. Returns them, and whether the run was interrupted."""
    rows: list[Row] = []
    traces: dict[str, Path] = {}
    date = datetime.now(UTC).date().isoformat()

    def is_partial() -> bool:
        return len(rows) < len(chosen) or rows[-1].status == matrix.INTERRUPTED

    def save(row: Row, out: Path) -> None:
        """Called after each row, so that the folder is up to date if the run is interrupted."""
        for purpose in matrix.PURPOSES:
            path = out / f"{row.profile.id}.{purpose}.jsonl"
            if observation := row.runs.get(purpose):
                trace = dump(observation.run.id, observation.records)
                if files.write("--out", path, trace, private=True):
                    traces[observation.run.id] = path
            elif row.runs:  # a trace from an earlier run would be mistaken for this one's
                with suppress(OSError):
                    path.unlink()
        page = matrix_report.to_markdown(rows, partial=is_partial())
        files.write("--out", out / "matrix.md", f"{page}\n".encode())
        results = matrix_report.to_json(rows, date, traces, partial=is_partial())
        layout = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
        files.write("--out", out / "matrix.json", orjson.dumps(results, option=layout))

    async def run() -> None:
        # One at a time: a reaction is timed, and these programs start slowly.
        for profile in chosen:
            async with open_runner() as runner:
                with Console(stderr=True).status(Text(printable(f"running {profile.name}"))):
                    rows.append(await matrix.measure(runner, profile, timeout))
                if out:
                    save(rows[-1], out)
            if rows[-1].status == matrix.INTERRUPTED:
                return

    with suppress(KeyboardInterrupt):
        run_interruptibly(run())
    partial = is_partial()
    if as_json:
        click.echo(orjson.dumps(matrix_report.to_json(rows, date, traces, partial=partial)))
    elif markdown:
        click.echo(matrix_report.to_markdown(rows, partial=partial))
    else:
        Console().print(matrix_report.to_terminal(rows, partial=partial))
    return rows, partial


def _show(profile: Profile, url: str) -> None:
    click.echo(f"# {profile.name}. Start the server first: mcp-sub-server serve --tool")
    for path, text in profile.by_hand(url):
        where = "" if path.startswith("~/") else ", in the folder where you run it"
        click.echo(f"# Add this to {path}{where}:\n{text.rstrip()}")
    if not profile.connect:
        values = {"url": url}
        words = [f"{k}={v}" for k, v in profile.env_for(values).items() if url in v]
        click.echo(shlex.join([*words, *profile.command_for(values)]))
