"""`fuzz`: put a client through the catalogue, or generated trials, and grade what it does."""

from mcp_sub_server.cli.fuzz.run import command

__all__ = ["command"]
