"""The rules of the specification, each checked by one function.

A `check_` function returns the `Problem` that it finds, or None. The server calls some of them as
a message arrives, and the rule engine calls all of them on a trace or a capture.
"""
