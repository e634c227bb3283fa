"""Which worker of pytest-xdist runs which tests, and in what order."""

from xdist.scheduler import LoadFileScheduling

# Its files share one browser, which each further worker would have to start again.
_VIEWER = "tests/viewer/"
# A long file that started last would leave the other workers idle. The rest are short.
_FIRST = (
    "tests/grading/test_every_case.py",
    _VIEWER,
    *("tests/workloads/", "tests/cli/", "tests/adapters/", "tests/grading/", "tests/drivers/"),
    *("tests/audit/", "tests/runner/", "tests/followers/", "tests/abuse/", "tests/probe/"),
    *("tests/conformance/", "tests/server/store/", "tests/released/", "tests/test_"),
)


def place_of(item):
    places = (place for place, start in enumerate(_FIRST) if item.nodeid.startswith(start))
    return next(places, len(_FIRST))


class ByFile(LoadFileScheduling):
    """One worker runs a whole file, so that the file's slow fixtures run once."""

    def _split_scope(self, nodeid):
        return _VIEWER if nodeid.startswith(_VIEWER) else super()._split_scope(nodeid)
