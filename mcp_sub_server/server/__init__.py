"""The protocol's server side.

A transport (`transports/`) parses a message, decides its era and finds its session. In `messages/`,
`modern.py` or `legacy.py` checks it, and `dispatch.py` finds the handler of a request (`methods/`,
`subscriptions/`). `frames.py` validates the result, which goes back through the request's `Outlet`.

The legacy era is every revision that begins with `initialize`. The modern era is 2026-07-28.

A dotted name in a comment, such as (listen.ack-first), is a rule of the specification:
`protocol/rules.py` has its wording and its link.
"""
