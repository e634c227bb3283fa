"""The table of ready-made adapters: which library each drives, and how it is built and run."""

import os
from dataclasses import dataclass
from pathlib import Path

HOME = Path(__file__).parent


@dataclass(frozen=True)
class Toolchain:
    build: str
    """A POSIX shell command, for the folder that holds the adapter's files."""
    run: tuple[str, ...]
    """A program and its arguments, in which {folder} stands for that folder."""
    shared: str | None = None
    """The folder under shared/ with the rest of the adapter's files."""


@dataclass(frozen=True)
class ReadyMade:
    name: str
    library: str
    version: str
    toolchain: Toolchain

    @property
    def build(self) -> str:
        return self.toolchain.build

    def run(self, folder: Path) -> list[str]:
        """The command that starts the copy in `folder`, from any working directory."""
        return [word.format(folder=folder.resolve()) for word in self.toolchain.run]

    def files(self) -> list[Path]:
        folders = [HOME / self.name]
        if self.toolchain.shared:
            folders.append(HOME / "shared" / self.toolchain.shared)
        return sorted(path for folder in folders for path in folder.iterdir() if path.is_file())


_PYTHON = Toolchain(
    "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
    ("{folder}/.venv/bin/python", "{folder}/adapter.py"),
    shared="python",
)
_NODE = Toolchain("npm install", ("node", "{folder}/adapter.mjs"), shared="node")
_GO = Toolchain("go build -buildvcs=false", ("{folder}/adapter",), shared="go")
_RUST = Toolchain("cargo build --locked --target-dir target", ("{folder}/target/debug/adapter",))
_JAVA = Toolchain(
    "mvn -q compile dependency:copy-dependencies",
    (
        "java",
        "-cp",
        f"{{folder}}/target/classes{os.pathsep}{{folder}}/target/dependency/*",
        "Adapter",
    ),
)

ADAPTERS = {
    adapter.name: adapter
    for adapter in (
        ReadyMade("python-sdk-1", "mcp", "1.30.0", _PYTHON),
        ReadyMade("python-sdk-2", "mcp", "2.4.1", _PYTHON),
        ReadyMade("typescript-sdk-1", "@modelcontextprotocol/sdk", "1.32.3", _NODE),
        ReadyMade("typescript-sdk-2", "@modelcontextprotocol/client", "2.6.0", _NODE),
        ReadyMade("ai-sdk", "@ai-sdk/mcp", "2.0.108", _NODE),
        ReadyMade("go-sdk", "github.com/modelcontextprotocol/go-sdk", "1.9.1", _GO),
        ReadyMade("mcp-go", "github.com/mark3labs/mcp-go", "1.10.0", _GO),
        ReadyMade("rust-sdk", "rmcp", "3.17.1", _RUST),
        ReadyMade("java-sdk", "io.modelcontextprotocol.sdk:mcp", "2.2.0", _JAVA),
    )
}
