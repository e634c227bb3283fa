"""The cases of the `session` workload. Each reads from top to bottom: see `steps.py`."""

from mcp_sub_server.workloads.session.cases import calls, features, inputs, results
from mcp_sub_server.workloads.session.cases.parts import case, works

CONTROL = case(
    "control",
    "One call, with nothing unusual.",
    "rpc.reply",
    "It returns the result",
    *works("a"),
)
CASES = (*calls.CASES, *inputs.CASES, *features.CASES, *results.CASES)
