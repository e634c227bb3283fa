"""The rules of the specification, each checked by one function."""
