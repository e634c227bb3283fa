"""The page's own files, and the rules and cases that it cites."""

from functools import cache
from pathlib import Path

from aiohttp import web

from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.web.site import Route, SiteRequest

# Each record of a file becomes a row, which the browser must hold.
MAX_FILE_BYTES = 64 * 2**20
# Not from `mimetypes`, which on Windows believes whatever the registry says of .js.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    # The page's address may hold the token.
    "Referrer-Policy": "same-origin",
}


@cache
def references() -> Json:
    """What the page needs once, whichever traces it shows."""
    from mcp_sub_server.workloads.catalogue import CASES, described  # late, to spare start-up

    return {
        "rules": {
            rule.id: {
                "text": rule.text,
                "link": rule.link,
                "links": {each.name: rule.link_in(each) for each in rule.revisions},
            }
            for rule in RULES.values()
        },
        "cases": list(map(described, CASES.values())),
        "max_file_bytes": MAX_FILE_BYTES,
    }


@cache
def _static_files() -> dict[str, Path]:
    folder = Path(__file__).with_name("static")
    paths = (path for path in folder.rglob("*") if path.suffix in _MEDIA_TYPES)
    return {path.relative_to(folder).as_posix(): path for path in paths}


async def _file(request: SiteRequest) -> web.Response:
    name = request.path.get("name", "index.html")
    if (path := _static_files().get(name)) is None:
        raise refusal(f"the viewer has no file {show(name)}", 404)
    return web.Response(
        body=path.read_bytes(),
        content_type=_MEDIA_TYPES[path.suffix],
        charset="utf-8",
        headers=_HEADERS,
    )


async def _ask_for_token(request: SiteRequest) -> web.Response:
    """The page holds no data. It asks for the token once its first request is refused."""
    response = await _file(request)
    response.set_status(401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


ROUTES = (
    Route("GET", "", _file, without_token=_ask_for_token),
    Route("GET", r"/viewer/(?P<name>[\w/-]+\.(?:css|js|svg))", _file, without_token=_file),
)
