"""The catalogue, a module or two for each group. Each reads as a table."""
