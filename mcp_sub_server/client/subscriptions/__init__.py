"""Receiving changes, and keeping up with resources."""
