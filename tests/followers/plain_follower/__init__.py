"""The parts of plain.py. `on(NAME)` marks each place where a defect or a habit takes effect."""


class Failure(Exception):
    """What a client library reports as an error. The follower exits 3."""


class Lost(Failure):
    """A stream, a session or the server has gone. It is worth coming back."""


class Invalid(Failure):
    """A result is not what its schema says."""
