"""What a user installs."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

from tests.support.outside import ROOT, missing
from tests.support.server import server_process
from tests.support.wire import PENDING, REVIEW, Http


def build(folder):
    """From a copy, which leaves the checkout clean, and with no isolation, which needs no index."""
    found = [it.version for it in metadata.distributions(name="setuptools")]
    if not found or tuple(map(int, found[0].split(".")[:2])) < (70, 1):
        missing("needs setuptools 70.1 or later, to build a wheel")
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "mcp_sub_server", folder / "mcp_sub_server", ignore=ignored)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    code = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, timeout=100)
    [wheel] = (folder / "dist").iterdir()
    return wheel


def test_the_wheel_holds_the_whole_package_and_nothing_else(tmp_path, monkeypatch):
    source, site = tmp_path / "source", tmp_path / "site"
    with zipfile.ZipFile(build(source)) as wheel:
        wheel.extractall(site)
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {
        path.relative_to(source).as_posix()
        for path in (source / "mcp_sub_server").rglob("*")
        if path.is_file() and path.suffix != ".md" and "__pycache__" not in path.parts
    }

    [installed] = metadata.distributions(path=[os.fspath(site)])
    assert (installed.name, installed.metadata["Requires-Python"]) == ("mcp-sub-server", ">=3.11")
    assert {it.group for it in installed.entry_points} == {"console_scripts", "pytest11"}
    assert not [it for it in installed.requires if it.startswith("mcp") and "extra" not in it]

    # `python -m` takes the package in the working folder, even where another is installed.
    for folder in (site, source):
        monkeypatch.chdir(folder)
        with server_process() as server:
            assert Http(server.url).read(REVIEW) == PENDING
