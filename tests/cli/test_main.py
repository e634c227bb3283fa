"""What holds for every command: a rough ending is one line, not a traceback."""

import os
import shlex
import subprocess

import pytest

from tests.support.outside import ROOT
from tests.support.server import COMMAND, environment

TRACE = ROOT / "tests" / "released" / "9e75d73" / "trace.jsonl"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "arguments",
    [
        ["--version"],
        ["cases"],
        ["check", TRACE],
        ["view", TRACE],
        ["probe", "--", "true"],
        ["watch", shlex.join([*COMMAND, "--stdio"])],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_full_disk(arguments):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE, timeout=60
        )
    assert done.stderr == b"error: cannot write the output: No space left on device\n"
    assert done.returncode == 2


@pytest.mark.parametrize("arguments", [["cases"], ["watch", shlex.join([*COMMAND, "--stdio"])]])
def test_a_reader_that_has_left_is_no_problem_found(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run(
            [*COMMAND, *arguments], stdout=pipe, stderr=subprocess.PIPE, timeout=60
        )
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(os.name != "posix", reason="only there are arguments bytes")
def test_an_argument_that_is_not_utf_8():
    arguments = ["watch", shlex.join(COMMAND), b"test://\xff"]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, timeout=60)
    assert done.stderr == b"error: the argument b'test://\\xff' is not UTF-8\n"
    assert done.returncode == 2


def test_redirected_output_is_utf_8_whatever_the_locale():
    message = '{"jsonrpc":"2.0","id":1,"method":"ping","params":"日本"}'.encode()
    variables = environment(PYTHONIOENCODING="cp1252")
    done = subprocess.run(
        [*COMMAND, "check", "-"], input=message, capture_output=True, env=variables
    )
    assert "日本" in done.stdout.decode()
