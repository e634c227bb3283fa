"""Judgements made from a trace alone. Nothing here does I/O or reads a clock."""
