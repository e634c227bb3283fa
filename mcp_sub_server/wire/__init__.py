"""Sockets and pipes: what is written to them, and the limits on what is read. It knows no run."""
