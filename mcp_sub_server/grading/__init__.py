"""The verdict on a client that was put through a case."""
