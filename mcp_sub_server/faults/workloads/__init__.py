"""What a client is asked to do in a run with a case, and what is served to it meanwhile."""
