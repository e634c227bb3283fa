"""Subscribing and notifying.

Modern era: `listen.py` registers a stream with `fanout.py`, and `relay.py` writes to it.
Legacy era: `subscribe.py` registers a session with the store, and `fanout.py` has `feed.py` take
the session's changes from there to its stream.
"""
