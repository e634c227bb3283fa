"""The parts that tests need from outside the venv. A missing one skips, or fails under CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PEERS = ROOT / "tests" / "peers"
PYTHON_SDK_1 = ROOT / ".cache" / "python-sdk-1" / "bin" / "python"


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    return missing(f"needs {' or '.join(names)} on PATH")


def official_schemas():
    folder = Path(os.environ.get("MCP_TEST_SCHEMAS") or ROOT / ".cache" / "schemas")
    if not (folder / "2026-07-28" / "schema.json").exists():
        missing("needs the official schemas: run scripts/fetch-schemas, or set MCP_TEST_SCHEMAS")
    return folder


def node_tool(name="node"):
    """A program installed with the TypeScript peers. Their `node` is Node 22."""
    path = PEERS / "node_modules" / ".bin" / name
    if not path.exists():
        missing("needs the TypeScript peers: run scripts/install-peers")
    return str(path)


def python_sdk_1():
    """A Python with the official SDK 1.x, which cannot share a venv with 2.x."""
    if not PYTHON_SDK_1.exists():
        missing("needs the Python SDK 1.x: run scripts/install-peers")
    return str(PYTHON_SDK_1)
