"""Putting a client through cases: one process and one run for each."""
