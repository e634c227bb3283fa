"""The servers of the survey: which versions, and how each is installed and started.

Each program under programs/ has one tool, takes `SETUP PORT`, and listens on 127.0.0.1. It is
copied to a folder of its own under .cache/survey/, and built there with its language's own tools.
Only the SDK is pinned: its dependencies are whatever a new install gets.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent / "programs"
CACHE = PROGRAMS.parents[1] / ".cache" / "survey"
NEWEST = "newest"
BUILD_SECONDS = 1800

# `http` is Streamable HTTP with sessions, `stateless` is without, and `sse` is HTTP+SSE.
SETUPS = ("http", "stateless", "sse", "stdio")
WITHOUT_SSE = ("http", "stateless", "stdio")
MODERN_ONLY = ("stateless", "stdio")


@dataclass(frozen=True)
class Server:
    sdk: str
    version: str
    install: Callable[["Server"], list[str]]
    """Builds the program in `folder`, and returns the command that starts it."""
    package: str
    program: str
    setups: tuple[str, ...] = SETUPS
    options: tuple[str, ...] = ()
    """What this version needs: requirements for pip, arguments for Node, or features for Cargo."""

    @property
    def name(self) -> str:
        return f"{self.sdk} {self.version}"

    @property
    def folder(self) -> Path:
        return CACHE / f"{self.sdk}-{self.version}"

    def run(self, *command: str) -> None:
        subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | {"CARGO_TARGET_DIR": str(CACHE / "cargo-target")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=BUILD_SECONDS,
            check=True,
        )

    def requirement(self, pinned: str, newest: str) -> str:
        """The package and its version, in the notation of one package manager."""
        return self.package + (newest if self.version == NEWEST else pinned + self.version)


def pip(server: Server) -> list[str]:
    python = str(server.folder / "venv" / "bin" / "python")
    server.run(sys.executable, "-m", "venv", "venv")
    server.run(python, "-m", "pip", "install", server.requirement("==", ""), *server.options)
    return [python, str(server.folder / Path(server.program).name)]


def npm(server: Server) -> list[str]:
    server.run("npm", "install", "--no-audit", server.requirement("@", "@latest"))
    server.run("npx", "tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "server.ts")
    return ["node", str(server.folder / "server.js"), *server.options]


def go(server: Server) -> list[str]:
    (server.folder / "go.mod").write_text("module server\n")
    server.run("go", "get", server.requirement("@v", "@latest"))
    server.run("go", "build", "-mod=mod", "-o", "server")
    return [str(server.folder / "server")]


def cargo(server: Server) -> list[str]:
    features = "transport-io,transport-streamable-http-server"
    if "sse" in server.setups:
        features += ",transport-sse-server"
    server.run("cargo", "add", server.requirement("@=", ""), "--features", features)
    server.run("cargo", "build", "--features", ",".join(server.options))
    return [shutil.copy(CACHE / "cargo-target" / "debug" / "server", str(server.folder))]


def maven(server: Server) -> list[str]:
    version = "RELEASE" if server.version == NEWEST else server.version
    server.run("mvn", "--batch-mode", f"-Dmcp.version={version}", "dependency:copy-dependencies")
    classpath = f"{server.folder}{os.pathsep}{server.folder}/target/dependency/*"
    source = Path(server.program)
    server.run("javac", "-cp", classpath, source.name)
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", classpath, source.stem]


TYPESCRIPT_1 = "@modelcontextprotocol/sdk"
TYPESCRIPT_2 = "@modelcontextprotocol/server"
GO_SDK = "github.com/modelcontextprotocol/go-sdk"
MCP_GO = "github.com/mark3labs/mcp-go"
JAVA_SDK = "io.modelcontextprotocol.sdk:mcp"

# The versions of each SDK, oldest first.
SERVERS = (
    # This version cannot be imported with today's pydantic.
    Server("python-sdk", "1.12.4", pip, "mcp", "python/sdk_1.py", SETUPS, ("pydantic<2.12",)),
    Server("python-sdk", "1.30.0", pip, "mcp", "python/sdk_1.py"),
    Server("python-sdk", "2.4.1", pip, "mcp", "python/sdk_2.py"),
    Server("fastmcp", "2.14.7", pip, "fastmcp", "python/fast_mcp.py"),
    Server("fastmcp", "3.4.18", pip, "fastmcp", "python/fast_mcp.py"),
    Server("fastmcp", "4.2.12", pip, "fastmcp", "python/fast_mcp.py"),
    Server("ts-sdk", "1.17.5", npm, TYPESCRIPT_1, "typescript-1/server.ts", SETUPS, ("--early",)),
    Server("ts-sdk", "1.32.3", npm, TYPESCRIPT_1, "typescript-1/server.ts"),
    Server("ts-sdk", "2.6.0", npm, TYPESCRIPT_2, "typescript-2/server.ts", WITHOUT_SSE),
    Server("go-sdk", "1.2.0", go, GO_SDK, "go-sdk/main.go"),
    Server("go-sdk", "1.6.1", go, GO_SDK, "go-sdk/main.go"),
    Server("go-sdk", "1.9.1", go, GO_SDK, "go-sdk/main.go"),
    Server("mcp-go", "0.43.2", go, MCP_GO, "mcp-go/main.go"),
    Server("mcp-go", "0.58.0", go, MCP_GO, "mcp-go/main.go"),
    Server("mcp-go", "1.10.0", go, MCP_GO, "mcp-go/main.go"),
    Server("rust-sdk", "0.8.5", cargo, "rmcp", "rust/main.rs", SETUPS, ("before-3", "sse")),
    Server("rust-sdk", "1.8.0", cargo, "rmcp", "rust/main.rs", WITHOUT_SSE, ("before-3",)),
    Server("rust-sdk", "3.17.1", cargo, "rmcp", "rust/main.rs", WITHOUT_SSE),
    Server("java-sdk", "0.17.2", maven, JAVA_SDK, "java/Server.java"),
    Server("java-sdk", "1.1.5", maven, JAVA_SDK, "java/Server.java"),
    Server("java-sdk", "2.2.0", maven, JAVA_SDK, "java/Server.java"),
    Server("java-sdk-modern", "2.2.0", maven, JAVA_SDK, "java/ModernServer.java", MODERN_ONLY),
)


def build(server: Server) -> list[str]:
    """The command that starts the server. The package managers skip what they have done before."""
    shutil.copytree((PROGRAMS / server.program).parent, server.folder, dirs_exist_ok=True)
    return server.install(server)
