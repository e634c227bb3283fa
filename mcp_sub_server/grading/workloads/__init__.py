"""What the end of a run shows in each workload, once the client has neither hung nor crashed."""
