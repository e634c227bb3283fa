"""`tap`: stand between a client and its server, and record what passes."""
