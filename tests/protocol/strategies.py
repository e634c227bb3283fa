"""Inputs for the property tests: arbitrary ones, and ones built of the pieces that parsers heed."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

_KEYS = ("jsonrpc", "id", "method", "params", "result", "error", "code", "message", "_meta", "uri")
_WORDS = ("2.0", "ping", "resources/read", "notifications/cancelled", "a:b")

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from(_WORDS)
    | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(_KEYS) | st.text(max_size=3), inner, max_size=4)
    ),
    max_leaves=8,
)
near_messages = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0")},
    optional={
        "id": st.integers() | json_values,
        "method": st.sampled_from(_WORDS),
        **dict.fromkeys(("params", "result", "error"), json_values),
    },
)
chunk_sizes = st.integers(1, 9)


def bytes_of(*tokens):
    return st.lists(st.sampled_from(tokens) | st.binary(max_size=3), max_size=30).map(b"".join)
