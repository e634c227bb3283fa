"""How a file is replaced, and how a trace grows."""

import errno
import os
import stat
import sys
from pathlib import Path

import pytest

from mcp_sub_server.trace import records
from mcp_sub_server.trace.files import Outputs, TraceFile, trace_file
from mcp_sub_server.trace.log import Spool
from mcp_sub_server.trace.records import Record

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs links and file modes")


def line_on_stdin(n, data=b"{}"):
    return Record(n, 0.0, "in", 1, {}, data)


@pytest.mark.parametrize(("private", "mode"), [(False, 0o640), (True, 0o600)])
def test_a_link_stays_and_only_a_trace_changes_its_mode(tmp_path, private, mode):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("older and longer")
    real.chmod(0o640)
    link.symlink_to(real)
    assert Outputs().write("--out", link, b"new", private=private)
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"new", mode)
    assert (link.is_symlink(), set(tmp_path.iterdir())) == (True, {real, link})


def test_a_file_that_cannot_be_renamed_onto_is_written_in_place(tmp_path, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "as for a file that is mounted into a container")

    monkeypatch.setattr(Path, "replace", busy)
    (tmp_path / "report").write_text("old")
    assert Outputs().write("--report", tmp_path / "report", b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_a_file_in_a_folder_replaces_neither_an_input_nor_another_option_s_file(tmp_path):
    (tmp_path / "replay").write_text("precious")
    outputs = Outputs([tmp_path / "replay"])
    outputs.claim("--report", tmp_path / "report")
    assert not any(outputs.write("--out", tmp_path / name, b"new") for name in ("replay", "report"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
    assert len(outputs.failures) == 2


@pytest.mark.parametrize("held", [b"", b"\xef\xbb\xbf" + records.header_line()[:-1] + b"\r\n"])
def test_an_empty_file_and_a_trace_that_an_editor_saved_are_added_to(tmp_path, held):
    (tmp_path / "trace").write_bytes(held)
    with trace_file(tmp_path / "trace", pytest.fail) as sink:
        sink("run", line_on_stdin(1))
    assert (tmp_path / "trace").read_bytes() == held + records.dump("run", [line_on_stdin(1)])


@pytest.mark.parametrize(
    "held", [b"{}\n", b"\n", b"\xff", records.header_line().replace(b"1", b"2")]
)
def test_no_other_file_is_added_to(tmp_path, held):
    (tmp_path / "file").write_bytes(held)
    with pytest.raises(OSError, match="other than a trace"), trace_file(tmp_path / "file", print):
        pass
    assert (tmp_path / "file").read_bytes() == held


def test_the_record_after_a_huge_one_is_kept(tmp_path):
    sent = [line_on_stdin(1, b"x" * 20_000_000), line_on_stdin(2)]
    with trace_file(tmp_path / "trace", pytest.fail) as sink:
        for record in sent:
            sink("run", record)
    assert records.load((tmp_path / "trace").read_text()) == {"run": sent}


def test_records_that_are_dropped_at_the_very_end_leave_a_gap():
    reading, writing = os.pipe()
    spool = Spool(writing, limit=1000)
    sink = TraceFile(spool)
    # The first is more than a pipe holds, so the spool stays full until the pipe is read.
    for record in (line_on_stdin(1, b"x" * 2**21), line_on_stdin(2), line_on_stdin(3)):
        sink("run", record)
    sink.close()
    with open(reading, encoding="utf-8") as pipe:
        _, gap = records.load("".join(pipe.readline() for _ in range(3)))["run"]
    spool.close(10)
    os.close(writing)
    assert (gap.kind, gap.n, gap.fields) == ("gap", 3, {"dropped": 2})
