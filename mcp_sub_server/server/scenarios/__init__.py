"""What is served, in its own terms. Nothing here knows JSON-RPC."""
