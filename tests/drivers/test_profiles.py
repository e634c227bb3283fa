import json
import re
import tomllib
from pathlib import Path

import pytest

from mcp_sub_server.drivers import profiles
from tests.support.outside import ROOT

GOOD = 'format = 1\ncommand = ["a", "{url}", "{model_url}", "{other}"]\n'


@pytest.mark.parametrize("name", profiles.BUILT_IN)
def test_a_built_in_profile_keeps_to_its_folder(name, tmp_path, monkeypatch):
    for variable in ("HOME", "OPENAI_API_KEY", "XDG_DATA_HOME", "GH_TOKEN", "CODEX_HOME"):
        monkeypatch.setenv(variable, "the-users-own")
    launch = profiles.find(name).prepare(tmp_path, "http://mcp", "http://model")
    files = {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    for path, text in files.items():
        {".json": json.loads, ".toml": tomllib.loads, ".yaml": str}[path.suffix](text)
    everything = " ".join([*launch.command, *launch.env.values(), *files.values()]).lower()
    assert "http://mcp" in everything
    for unwanted in ("the-users-own", "yolo", "dangerous", "bypass", "allow-all", "full-auto"):
        assert unwanted not in everything
    assert Path(launch.env["HOME"]).parent == launch.cwd.parent == tmp_path


def test_every_profile_in_the_package_is_listed():
    folder = Path(profiles.__file__).parent / "agents"
    assert {path.stem for path in folder.glob("*.toml")} == set(profiles.BUILT_IN)


def test_a_file_from_windows_is_the_same_and_other_braces_stay(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    command = profiles.find(str(path)).command_for({"url": "U", "model_url": "{url}"})
    assert command == ["a", "U", "{url}", "{other}"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = ", "Invalid value"),
        ("format = 1", "command"),
        (GOOD.replace("= 1", "= 2"), "format"),
        (GOOD + "comand = 1", "comand"),
        (GOOD + "name = 2026-01-01", "date"),
        (GOOD + "[env]\nA = 1", "env.A"),
        (GOOD + '[files]\n"~/../x" = ""', "must be below"),
        (GOOD + '[files]\n"/x" = ""', "must be below"),
        (GOOD + "[connect]\n'C:x' = ''", "must be below"),
        (GOOD + "[files]\nx = ''\n[connect]\nx = ''", "in both"),
        (GOOD.replace("{url}", ""), "nothing uses {url}"),
        (GOOD.replace("{model_url}", ""), "model = false"),
    ],
)
def test_a_bad_profile_names_the_cause(tmp_path, text, cause):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(profiles.ProfileError) as raised:
        profiles.load(path)
    assert cause in str(raised.value).removeprefix(f"{path}: ")


def test_the_manuals_example_loads_and_its_table_is_of_the_pinned_versions(tmp_path):
    manual = (ROOT / "docs/how-to/fuzz-my-agent.md").read_text("utf-8")
    path = tmp_path / "mine.toml"
    path.write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    assert profiles.load(path).name == "My agent"
    script = (ROOT / "scripts" / "install-agents").read_text("utf-8")
    results = (ROOT / "docs/results/matrix.md").read_text("utf-8")
    measured = re.findall(r"^\| [\w ]+ \| ([\d.]+) \|", results, re.MULTILINE)
    assert measured == re.findall(r"[@=](\d+\.\d+\.\d+)", script)
    assert len(measured) == 7


def test_two_starts_share_the_cache_and_not_the_home():
    profile = profiles.find("copilot")
    with profiles.scratch_folder() as one, profiles.scratch_folder() as other:
        first, second = (profile.prepare(folder, "url", "model").env for folder in (one, other))
    assert first["HOME"] != second["HOME"]
    assert first["COPILOT_PKG_CACHE_HOME"] == second["COPILOT_PKG_CACHE_HOME"]
    assert Path(first["COPILOT_PKG_CACHE_HOME"]).is_dir()
