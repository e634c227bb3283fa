"""The server side of the protocol.

A transport (`transports/`) parses a message, decides its era and finds its session. `dispatch.py`
checks the message and calls the handler of a request, which is in `handshake.py`, `resources.py`,
`subscriptions.py` or `tools.py`. The handlers serve what the run's scenario offers (`scenarios/`).
`frames.py` validates the result, which goes back to the transport.

The legacy era is every revision that begins with `initialize`. The modern era is 2026-07-28.

A dotted name in a comment, such as (listen.ack-first), is a rule of the specification:
`protocol/rules.py` has its wording and its link.
"""
