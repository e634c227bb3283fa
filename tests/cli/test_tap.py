"""The options of `tap`. What passes through one is in tests/tap."""

import pytest
from click.testing import CliRunner

from mcp_sub_server.cli.tap import command

URL = "http://127.0.0.1:1/mcp"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "name the server"),
        ("ftp://me:s3cret@host/", "'ftp://[redacted]@host/' is not an http"),
        ("localhost:8000/mcp", "is not an http"),
        ("http://[bad", "is not an http"),
        (f"{URL} more", "nothing but options may follow"),
        (f"{URL} --case sse/crlf", "needs both"),
        (f"{URL} --case nope --on ping", "there is no case 'nope'"),
        (f"{URL} --case stdio/crlf --on ping", "applies only to stdio"),
        ("--case sse/crlf --on ping -- server", "applies only to streamable-http"),
        (f"{URL} --case subscription/update-foreign-id --on ping", "cannot be injected"),
    ],
)
def test_wrong_usage(arguments, complaint):
    result = CliRunner().invoke(command, arguments.split())
    assert result.exit_code == 2
    assert complaint in result.output
