"""`adapters`, which copies a ready-made adapter out of the package."""

import pytest
from click.testing import CliRunner

from mcp_sub_server.adapters.catalogue import ADAPTERS, HOME
from mcp_sub_server.cli.adapters import command


def adapters(*arguments):
    result = CliRunner().invoke(command, [str(argument) for argument in arguments])
    return result.exit_code, result.output


def test_the_list_names_each_folder_of_the_package():
    folders = {path.name for path in HOME.iterdir() if path.is_dir()} - {"shared", "__pycache__"}
    assert {line.split()[0] for line in adapters()[1].splitlines()} == folders


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_copy_pins_the_listed_version(name, tmp_path):
    folder = tmp_path / "new" / "my adapter"
    code, output = adapters(name, folder)
    assert code == 0
    assert f"cd '{folder}' && " in output
    manifests = ("requirements.txt", "package.json", "go.mod", "Cargo.toml", "pom.xml")
    [manifest] = [path for path in folder.iterdir() if path.name in manifests]
    assert ADAPTERS[name].version in manifest.read_text("utf-8")
    assert adapters(name, folder) == (0, output)


def test_an_edited_file_stays_and_nothing_is_written(tmp_path):
    edited = tmp_path / "requirements.txt"
    edited.write_text("mcp==3\n")
    code, output = adapters("python-sdk-2", tmp_path)
    assert (code, list(tmp_path.iterdir()), edited.read_text()) == (2, [edited], "mcp==3\n")
    assert "requirements.txt' would be overwritten" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cobol", "folder"], "no adapter 'cobol': name one of python-sdk-1"),
        (["go-sdk"], "name a folder"),
        (["go-sdk", __file__], "is a file"),
        (["go-sdk", f"{__file__}/below"], "cannot write"),
    ],
)
def test_wrong_usage_is_named(arguments, cause):
    code, output = adapters(*arguments)
    assert code == 2
    assert cause in output
