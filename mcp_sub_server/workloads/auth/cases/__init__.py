"""The cases of the `auth` workload, in the order of a sign-in."""

from mcp_sub_server.workloads.auth.cases import (
    challenge,
    discovery,
    expiry,
    registration,
    scope,
    token,
    trust,
)

_GROUPS = (challenge, discovery, trust, registration, token, expiry, scope)
CASES = tuple(case for group in _GROUPS for case in group.CASES)
