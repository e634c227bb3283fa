"""A case as one script on Python's standard library, which shows a bug without our server.

rehearsal.py   holds the case's conversation with our server, and notes what the injector makes
steps.py       turns that into literal bytes, with placeholders for the client's own ids
script.py      chooses where the case runs, and writes the steps into `script.py.j2`
"""


class CannotExport(ValueError):
    """Its text follows "cannot be exported:"."""
