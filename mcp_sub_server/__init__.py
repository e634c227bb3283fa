"""A wire-exact Model Context Protocol reference server and client test bench."""

__version__ = "0.1.0"
