"""The `session` workload: a case is a list of steps, for an adapter and for the server in turn."""
