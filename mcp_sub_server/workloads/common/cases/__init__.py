"""The cases that several workloads share. docs/architecture.md shows how to add one."""

from mcp_sub_server.workloads.common.cases import (
    http,
    jsonrpc,
    lifecycle,
    servers,
    sse,
    stdio,
    tool_inputs,
    tool_lists,
    tool_results,
)

# For any workload. A case applies wherever the workload has one of its points.
CASES = (*sse.CASES, *http.CASES, *jsonrpc.CASES, *lifecycle.CASES, *servers.CASES, *stdio.CASES)
# For a workload that calls a tool.
ON_TOOLS = (
    *tool_lists.CASES,
    *tool_results.CASES,
    *tool_inputs.CASES,
    *lifecycle.AT_THE_END,
    *servers.ON_TOOLS,
)
