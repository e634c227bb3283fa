"""Asking the client for input while a request is served."""
