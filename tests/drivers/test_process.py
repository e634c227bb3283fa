import asyncio
import os
import shlex
import signal
import subprocess
import sys

import pytest

from mcp_sub_server.drivers.process import Exit, Limits, Line, StartError, start, with_url
from tests.support.server import COMMAND, environment

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and modes")


def python(source):
    return [sys.executable, "-S", "-c", source]


async def run(source, **options):
    lines = []
    async with start(python(source), lines.append, **options) as client:
        return await client.wait(), lines


@pytest.fixture
async def family():
    """A client whose child holds a socket, and a wait that ends when that child is dead."""
    connections = asyncio.Queue()
    server = await asyncio.start_server(lambda *c: connections.put_nowait(c), "127.0.0.1", 0)
    child = (
        f"import socket, time; s = socket.create_connection({server.sockets[0].getsockname()});"
        "print('up', flush=True); time.sleep(100)"
    )
    source = (
        "import signal, subprocess, time; signal.signal(signal.SIGTERM, signal.SIG_IGN);"
        f"child = subprocess.Popen({python(child)}, stdout=-1); child.stdout.readline();"
        "print('up', flush=True);"
    )

    async def child_is_dead():
        reader, writer = await connections.get()
        async with asyncio.timeout(30):
            assert await reader.read() == b""
        writer.close()

    yield source, child_is_dead
    server.close()


def test_the_url_replaces_its_placeholder_or_comes_last():
    assert with_url(["a", "--to={url}", "b"], "U") == ["a", "--to=U", "b"]
    assert with_url(["a", "{}"], "U") == ["a", "{}", "U"]


async def test_lines_arrive_by_stream_before_the_exit():
    ending, lines = await run(r"import os; os.write(1, b'a\r\n\n\xff'); os.write(2, b'e\n'); 1/0")
    assert ending == Exit(1)
    assert [line.data for line in lines if line.stream == "stdout"] == [b"a", b"", b"\xff"]
    assert Line("stderr", b"e") in lines


async def test_a_line_of_several_mebibytes_is_whole():
    _, lines = await run("print('x' * 6 * 2**20)")
    assert lines == [Line("stdout", b"x" * 6 * 2**20)]


async def test_a_line_past_the_limit_is_emptied_and_the_next_is_kept():
    _, lines = await run("print('x' * 99); print('y')", limits=Limits(line_bytes=10))
    assert lines == [Line("stdout", b""), Line("stdout", b"y")]


@pytest.mark.parametrize(
    ("source", "limits", "count"),
    [
        ("while True: print('x')", Limits(total_lines=100), 100),
        ("while True: print('x' * 999, end='')", Limits(total_bytes=10**5), 0),
    ],
)
async def test_a_flood_ends_the_client(source, limits, count):
    ending, lines = await run(source, limits=limits)
    assert (ending.ended, len(lines)) == ("flooded", count)


async def test_the_environment_and_folder_are_the_given_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("OURS", "1")
    source = "import os; print(os.getenv('OURS'), os.getenv('ITS'), os.getcwd())"
    _, lines = await run(source, env={"ITS": "2"}, cwd=tmp_path)
    assert lines[0].data.decode() == f"None 2 {tmp_path.resolve()}"


async def test_stop_ends_a_stubborn_client_and_its_child(family):
    source, child_is_dead = family
    up = asyncio.Event()
    async with start(python(source + "time.sleep(100)"), lambda _: up.set()) as client:
        await up.wait()
        assert (await client.stop()).ended == "stopped"
    await child_is_dead()


@posix
async def test_a_child_left_behind_is_ended(family):
    source, child_is_dead = family
    ending, _ = await run(source)
    assert ending == Exit(0)
    await child_is_dead()


async def test_cancelling_twice_still_ends_the_child(family):
    source, child_is_dead = family
    up = asyncio.Event()

    async def follow():
        async with start(python(source + "time.sleep(100)"), lambda _: up.set()) as client:
            await client.wait()

    task = asyncio.create_task(follow())
    await up.wait()
    for _ in range(2):
        task.cancel()
        await asyncio.sleep(0)
    await asyncio.wait([task])
    await child_is_dead()


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_to_the_harness_ends_the_child(family, number):
    source, child_is_dead = family
    harness = f"""
import signal
from mcp_sub_server.drivers.process import *
signal.signal(signal.SIGINT, signal.default_int_handler)
async def main():
    async with start({python(source + "time.sleep(100)")}, lambda _: print(flush=True)) as client:
        await client.wait()
try: run_interruptibly(main())
except KeyboardInterrupt: sys.exit(130)
"""
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", harness, stdout=-1)
    await parent.stdout.readline()
    os.kill(parent.pid, number)
    assert await parent.wait() == 130
    await child_is_dead()


@posix
@pytest.mark.parametrize("command", ["tap", "audit", "watch", "probe", "fuzz"])
async def test_killing_a_command_ends_its_child_and_grandchild(command):
    connections = asyncio.Queue()
    async with await asyncio.start_server(
        lambda *streams: connections.put_nowait(streams), "127.0.0.1", 0
    ) as server:
        # Both processes hold the socket, so it closes only once both are dead. The pause lets the
        # command finish starting the child.
        child = python(
            "import os, socket, time; held = socket.socket(); forked = os.fork(); time.sleep(0.2);"
            f"forked and held.connect({server.sockets[0].getsockname()}); time.sleep(100)"
        )
        arguments = [shlex.join(child)] if command == "watch" else ["--", *child]
        options = ["--uri", "test://doc"] if command == "audit" else []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(
            [*COMMAND, command, *options, *arguments], env=environment(), **pipes
        ) as ours:
            try:
                reader, writer = await asyncio.wait_for(connections.get(), 30)
            finally:
                ours.kill()
        assert await asyncio.wait_for(reader.read(), 30) == b""
        writer.close()


@posix
@pytest.mark.parametrize(
    ("text", "mode", "reason"),
    [
        (None, 0, "no such program"),
        ("", 0o644, "Permission denied"),
        ("#!/no/such/shell\n", 0o755, "interpreter named in its first line"),
    ],
)
async def test_a_command_that_cannot_start_says_why(tmp_path, text, mode, reason):
    path = tmp_path / "client"
    if text is not None:
        path.write_text(text)
        path.chmod(mode)
    with pytest.raises(StartError, match=f"cannot start .*client.*{reason}"):
        async with start([str(path)], print):
            pass
