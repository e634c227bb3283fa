"""The client lists the tools, and calls one until that gives the final text."""
