"""Fixtures that hand a test a fresh run of the server."""
