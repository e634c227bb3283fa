"""The options with which `watch` and `audit` sign in."""

from collections.abc import Mapping
from typing import Any

import click

from mcp_sub_server.cli.options import all_of
from mcp_sub_server.client import OAuth

options = all_of(
    click.option(
        "--client-id",
        metavar="ID",
        help="Sign in with this OAuth client id, or metadata document's URL. Default: register.",
    ),
    click.option("--issuer", metavar="URL", help="The issuer that the id is registered with."),
    click.option(
        "--client-secret", envvar="MCP_CLIENT_SECRET", show_envvar=True, help="The id's secret."
    ),
    click.option(
        "--redirect-uri", metavar="URL", help="The id's redirect URI. Default: any loopback port."
    ),
)


def settings(given: Mapping[str, Any]) -> OAuth:
    try:
        return OAuth(
            client_id=given["client_id"],
            issuer=given["issuer"],
            # The variable may be left over from another server.
            client_secret=given["client_secret"] if given["client_id"] else None,
            redirect_uri=given["redirect_uri"],
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
