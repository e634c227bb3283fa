"""One connection to a server: making it, agreeing on a revision, and exchanging messages."""
