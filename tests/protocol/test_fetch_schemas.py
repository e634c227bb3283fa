"""scripts/fetch-schemas, against a loopback server that stands in for the archive's host."""

import asyncio
import io
import os
import sys
import tarfile

import pytest
from aiohttp import web

from tests.support.outside import ROOT, official_schemas


def files_in(folder):
    found = [*folder.glob("*/schema.json"), *folder.glob("*/examples/*/*.json")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def archive_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(f"modelcontextprotocol-b0f60ba/schema/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def fetch(aiohttp_server, tmp_path):
    async def fetch(body, status=200):
        async def answer(request):
            return web.Response(body=body, status=status)

        app = web.Application()
        app.router.add_get("/archive.tar.gz", answer)
        url = str((await aiohttp_server(app)).make_url("/archive.tar.gz"))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, ROOT / "scripts" / "fetch-schemas", tmp_path / "out", "--url", url),
            stderr=asyncio.subprocess.PIPE,
            env={**os.environ, "no_proxy": "*"},
        )
        _, errors = await process.communicate()
        return process.returncode, errors.decode()

    return fetch


async def test_writes_the_pinned_files_and_no_others(fetch, tmp_path):
    files = files_in(official_schemas())
    assert await fetch(archive_of({**files, "draft/schema.json": b"{}"})) == (0, "")
    assert files_in(tmp_path / "out") == files


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("2025-06-18/schema.json", "2025-06-18/schema.json is missing or does not have"),
        ("2026-07-28/examples/../../../outside.json", "2026-07-28/examples/ does not have"),
    ],
)
async def test_a_changed_archive_writes_nothing(fetch, tmp_path, path, complaint):
    code, errors = await fetch(archive_of({**files_in(official_schemas()), path: b"{}"}))
    assert code == 1 and complaint in errors
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("status", "complaint"), [(404, "404"), (200, "not a gzip file")])
async def test_a_failed_download_is_one_line(fetch, status, complaint):
    code, errors = await fetch(b"<html>", status)
    assert code == 1 and complaint in errors and errors.count("\n") == 1
