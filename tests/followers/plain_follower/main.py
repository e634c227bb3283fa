"""Runs the workload, and turns how it ended into an exit code."""

import sys

from . import Failure, Invalid, Lost, switches
from .links import Refusal, connect
from .output import Output
from .session import Session
from .switches import on


def main(arguments):
    workload, target = switches.choose(arguments)
    output = Output()
    try:
        output.exit(_run(workload, target, output))
    except Exception as error:
        is_unhandled = (
            (on("crashes-on-bad-result") and isinstance(error, Invalid))
            or (on("crashes-on-error") and isinstance(error, Refusal))
            or (on("crashes-on-ending") and isinstance(error, Lost))
        )
        if isinstance(error, Failure | OSError) and not is_unhandled:
            print(f"error: {error}", file=sys.stderr, flush=True)
            output.exit(3)
        sys.excepthook(*sys.exc_info())
        output.exit(1)


def _try_a_session(workload, target):
    session = Session(connect(target), lambda *_: None)
    session.greet("resources" if workload == "subscribe" else "tools")
    session.link.open_stream()
    session.take(0.2)


def _run(workload, target, output):
    if on("tries-first"):
        _try_a_session(workload, target)
    if workload == "subscribe":
        from .following import Follower  # only what is needed, since it starts a thousand times

        return Follower(target, output).run()
    from .calling import Caller

    caller = Caller(target, output)
    return caller.run() if workload == "tools" else caller.call_once()
