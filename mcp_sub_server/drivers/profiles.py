"""How to run an agent CLI, as a TOML file. docs/how-to/fuzz-my-agent.md has the format."""

import atexit
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PureWindowsPath

from mcp_sub_server.drivers.supervisor import Launch
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import Checker

BUILT_IN = ("codex", "gemini", "opencode", "copilot", "claude", "goose", "crush", "control")
FORMAT = 1
MAX_BYTES = 2**20
_MAX_SAVED_BYTES = 2**24
_SCRATCH_PREFIX = "mcp-agent-"
_PATTERNS = ("error_pattern", "saved_pattern", "terminal_pattern")

# The server's name in an agent's configuration.
SERVER = "review"
PROMPT = f"Follow the resource test://review/status on the MCP server {SERVER}."
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# What a program needs in order to start at all. All but the first two are Windows's.
_INHERITED = ("PATH", "LANG", "PATHEXT", "SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC")
# Each place where a program looks for its user's files -> its stand-in, below the new HOME.
_PLACES = {
    "HOME": "",
    "USERPROFILE": "",
    "XDG_CONFIG_HOME": ".config",
    "APPDATA": "AppData/Roaming",
    "LOCALAPPDATA": "AppData/Local",
    **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), "tmp"),
}

_TEXT = {"type": "string", "minLength": 1}
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_COMMAND = {"type": "array", "minItems": 1, "items": {"type": "string"}}
_STDIO = {
    "type": "object",
    "additionalProperties": False,
    "properties": {"command": _COMMAND, "env": _TEXTS, "connect": _TEXTS},
}
_SCHEMA = {
    "type": "object",
    "required": ["format", "command"],
    "additionalProperties": False,
    "properties": {
        "format": {"const": FORMAT},
        "name": _TEXT,
        "install": _TEXT,
        "model": {"type": "boolean"},
        "command": _COMMAND,
        "version_arguments": {"type": "array", "items": _TEXT},
        "env": _TEXTS,
        "files": _TEXTS,
        "connect": _TEXTS,
        **dict.fromkeys(_PATTERNS, _TEXT),
        "sign_in": _COMMAND,
        "browser": {"enum": ["opens", "prints"]},
        "stdio": _STDIO,
    },
}


class ProfileError(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Profile:
    id: str
    name: str
    # Where the profile is.
    folder: Path
    command: list[str]
    install: str = ""
    # False for a client that acts by itself, with no model.
    model: bool = True
    version_arguments: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict)
    # Path -> text. `connect` names the server; `files` is whatever else a headless run needs.
    connect: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    # Matches what the agent tells its model when a call has failed.
    error_pattern: re.Pattern[str] | None = None
    # Matches what it tells its model of a result that it put in a file. Its group is the path.
    saved_pattern: re.Pattern[str] | None = None
    # Matches a line that it prints when it cannot ask its user, since we give it no terminal.
    terminal_pattern: re.Pattern[str] | None = None
    # For a protected server: what to run first, if the agent does not sign in as it connects.
    sign_in: list[str] = field(default_factory=list)
    # Whether it "opens" the authorization URL, or only "prints" it.
    browser: str = "opens"
    # The same agent, connected to a stdio server.
    stdio: "Profile | None" = None

    @property
    def how_to_install(self) -> str:
        return self.install or f"put {self.command[0]} on PATH"

    def program(self) -> str | None:
        """The CLI's path, if it is installed."""
        found = shutil.which(self._fill(self.command[0], {}))
        return os.path.abspath(found) if found else None

    def saved_result(self, told: str) -> str | None:
        """The text of the file that the agent names to its model in place of a result."""
        if not (match := self.saved_pattern and self.saved_pattern.search(told)):
            return None
        with suppress(OSError, ValueError):
            path = Path(match[1] or "").resolve()
            # The text goes into the trace, so it must not be one of the user's own files.
            below = path.relative_to(Path(tempfile.gettempdir()).resolve())
            is_ours = str(below).startswith(_SCRATCH_PREFIX)
            if is_ours and path.is_file() and path.stat().st_size <= _MAX_SAVED_BYTES:
                return path.read_bytes().decode(errors="replace")
        return None

    def by_hand(self, url: str) -> list[tuple[str, str]]:
        """The files that connect the CLI to `url`, as path and text."""
        return [(path, self._fill(text, {"url": url})) for path, text in self.connect.items()]

    def command_for(self, values: Mapping[str, str]) -> list[str]:
        return [self._fill(word, values) for word in self.command]

    def env_for(self, values: Mapping[str, str]) -> dict[str, str]:
        return {name: self._fill(text, values) for name, text in self.env.items()}

    def prepare(self, scratch: Path, address: str, model_url: str, prompt: str = PROMPT) -> Launch:
        """Make a HOME and a working folder in the empty folder `scratch`.

        `address` is the server's URL or, for the `stdio` profile, its program.
        """
        home, work = scratch / "home", scratch / "work"
        values = {"url": address, "model_url": model_url, "home": home.as_posix()}
        values |= {"program": Path(address).as_posix(), "prompt": prompt}
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        work.mkdir()
        for name, place in _PLACES.items():
            (home / place).mkdir(parents=True, exist_ok=True)
            env[name] = str(home / place)
        env.update(self.env_for(values))
        for name, text in (self.files | self.connect).items():
            path = home / name[2:] if name.startswith("~/") else work / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self._fill(text, values), "utf-8")
        program, *arguments = self.command_for(values)
        return Launch([self.program() or program, *arguments], env, work)

    def sign_in_like(self, launch: Launch, address: str) -> Launch:
        """The command that signs in, in the HOME and the folder of what `prepare` returned."""
        values = {"url": address, "home": Path((launch.env or {})["HOME"]).as_posix()}
        program, *arguments = (self._fill(word, values) for word in self.sign_in)
        return replace(launch, command=[shutil.which(program) or program, *arguments])

    def _fill(self, text: str, values: Mapping[str, str]) -> str:
        known = {
            "server": SERVER,
            "prompt": PROMPT,
            "key": "dummy-key",
            "python": sys.executable,
            "profile_dir": self.folder.as_posix(),
            "cache": _cache_folder().as_posix(),
            **values,
        }
        # Other braces are the text's own.
        return _PLACEHOLDER.sub(lambda match: known.get(match[1], match[0]), text)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder for `Profile.prepare`, which is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


@cache
def _cache_folder() -> Path:
    """The one folder that all starts share. It is deleted when we exit."""
    folder = tempfile.mkdtemp(prefix="mcp-agent-cache-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def find(name: str) -> Profile:
    """A built-in profile by its id, or a user's by its path."""
    if name in BUILT_IN:
        return load(Path(__file__).parent / "agents" / f"{name}.toml")
    if name.lower().endswith(".toml"):
        return load(Path(name))
    raise ProfileError(f"no client {name!r}: name one of {', '.join(BUILT_IN)}, or a .toml file")


def load(path: Path) -> Profile:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES} bytes")
        table = tomllib.loads(path.read_text("utf-8-sig"))
        if violation := Checker("Profile", _SCHEMA).check(table):
            raise ValueError(violation)
        del table["format"]
        stdio = table.pop("stdio", None)
        table |= {name: _pattern(name, table[name]) for name in _PATTERNS if name in table}
        profile = Profile(path.stem, table.pop("name", path.stem), path.resolve().parent, **table)
        _check(profile, "{url}")
        if stdio is not None:
            profile = replace(profile, stdio=_over_stdio(profile, stdio))
    except OSError as error:
        raise ProfileError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ProfileError(f"{path}: not UTF-8, as TOML must be") from None
    except (ValueError, RecursionError) as error:
        raise ProfileError(f"{path}: {error}") from None
    return profile


def _pattern(name: str, text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise ValueError(f"{name} is no regular expression: {error}") from None
    if name == "saved_pattern" and not pattern.groups:
        raise ValueError(f"{name} needs a group for the file's path")
    return pattern


def _over_stdio(profile: Profile, table: Json) -> Profile:
    stdio = replace(
        profile,
        command=table.get("command", profile.command),
        env=profile.env | table.get("env", {}),
        connect=table.get("connect", {}),
    )
    _check(stdio, "{program}")
    return stdio


def _check(profile: Profile, address: str) -> None:
    files = profile.files | profile.connect
    for name in files:
        # The Windows flavour knows both separators, and drives.
        inside = PureWindowsPath(name.removeprefix("~/"))
        if inside.anchor or ".." in inside.parts or not inside.parts:
            raise ValueError(f"the file {name!r} must be below ~/ or the working folder")
    if twice := profile.files.keys() & profile.connect.keys():
        raise ValueError(f"the file {min(twice)!r} is in both [files] and [connect]")
    texts = "\n".join([*profile.command, *profile.env.values(), *files.values()])
    if address not in texts:
        raise ValueError(f"nothing uses {address}, so the client cannot find the server")
    if profile.model and "{model_url}" not in texts:
        raise ValueError("nothing uses {model_url}: if the client has no model, set model = false")
