"""Starts clients under test, and gives them what they need to run."""
