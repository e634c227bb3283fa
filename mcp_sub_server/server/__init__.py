"""The protocol's server side, apart from any transport.

A transport wraps each message of a client in a `Call`. `modern.py` or `legacy.py` admits it,
`dispatch.py` finds its handler, and the `Run` validates the result into a `Frame`, which goes back
through the call's `Outlet`. A dotted name in a comment, such as (listen.ack-first), is a rule of
the specification: `protocol/rules.py` has its wording and its link.
"""
