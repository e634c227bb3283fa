"""What each case's bytes must be, by id. A claim takes a finished `Script`, and is true or not.

The claims follow the cases' descriptions, and use none of their code.
"""

from tests.workloads.claims import (
    http,
    jsonrpc,
    lifecycle,
    resource,
    servers,
    sse,
    stdio,
    subscription,
    tools,
)

CLAIMS = {
    f"{module.__name__.rpartition('.')[2]}/{slug}": claim
    for module in (sse, http, jsonrpc, lifecycle, servers, subscription, resource, tools, stdio)
    for slug, claim in module.CLAIMS.items()
}
