"""Verdicts on a client that was put through a case, and reports of many."""
