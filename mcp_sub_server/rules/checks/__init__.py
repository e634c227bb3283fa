"""The rules of the specification, each checked by one function.

A `check_` function returns the `Problem` that it finds, or None. The rule engine calls them all.
The server calls a few, only to decide whether to refuse a request.
"""
