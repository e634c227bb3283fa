"""Bounded abuse of a server that each run starts on loopback.

A run takes its sizes as arguments, asserts what must hold, and returns its figures by name.
`scripts/abuse` runs them large, and tests/abuse runs them small.
"""
