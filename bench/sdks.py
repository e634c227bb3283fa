"""How each official SDK's server is started. Those in Go and Rust are built on first use."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import click
import orjson

from bench.process import ROOT

_SOURCES = ROOT / "bench" / "servers"
_BUILDS = ROOT / ".cache" / "bench"
_PEERS = ROOT / "tests" / "peers" / "node_modules"


class Sdk(NamedTuple):
    title: str
    command: Sequence[str]


class Missing(Exception):
    """Says what to install."""


def typescript() -> Sdk:
    manifest = _PEERS / "@modelcontextprotocol" / "server" / "package.json"
    if not manifest.exists():
        raise Missing("the TypeScript SDK needs scripts/install-peers")
    command = str(_PEERS / ".bin" / "node"), str(_SOURCES / "typescript_sdk.mjs")
    return Sdk(f"TypeScript SDK {orjson.loads(manifest.read_bytes())['version']}", command)


def python() -> Sdk:
    return Sdk(f"Python SDK {version('mcp')}", (sys.executable, "-m", "bench.servers.python_sdk"))


def go() -> Sdk:
    folder, output = _SOURCES / "go_sdk", _BUILDS / "go" / "board"
    program = _built(folder, ("go", "build", "-buildvcs=false", "-o", str(output)), output)
    [pinned] = re.findall(r"go-sdk v(\S+)", (folder / "go.mod").read_text("utf-8"))
    return Sdk(f"Go SDK {pinned}", (str(program),))


def rust() -> Sdk:
    folder, target = _SOURCES / "rust_sdk", _BUILDS / "cargo"
    build = "cargo", "build", "--release", "--locked", "--target-dir", str(target)
    program = _built(folder, build, target / "release" / "board")
    [pinned] = re.findall(
        r'rmcp = \{ version = "=(\S+)"', (folder / "Cargo.toml").read_text("utf-8")
    )
    return Sdk(f"Rust SDK {pinned}", (str(program),))


def program_of(folder: Path) -> Path:
    """Where a build is kept. The name changes with the sources, so no stale build is measured."""
    sources = b"".join(path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file())
    return _BUILDS / f"{folder.name}-{hashlib.sha256(sources).hexdigest()[:12]}"


def _built(folder: Path, build: Sequence[str], output: Path) -> Path:
    if not (program := program_of(folder)).exists():
        name = folder.relative_to(ROOT)
        if shutil.which(build[0]) is None:
            raise Missing(f"{name} needs {build[0]} on PATH")
        click.echo(f"building {name}", err=True)
        if subprocess.run(build, cwd=folder).returncode:
            raise click.ClickException(f"{name} did not build: mend that, or pass --no-sdks")
        os.replace(output, program)
    return program


def available(sdks: Sequence[Callable[[], Sdk]] = (typescript, python, go, rust)) -> list[Sdk]:
    found = []
    for sdk in sdks:
        try:
            found.append(sdk())
        except Missing as missing:
            click.echo(f"leaving out a column: {missing}", err=True)
    return found
