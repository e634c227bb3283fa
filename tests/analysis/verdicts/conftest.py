import asyncio
from pathlib import Path

import pytest

from tests.analysis.verdicts.trials import traces_of

JOBS = 48


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent and "traces" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(900))  # the first of them waits for all trials


@pytest.fixture(scope="session")
def traces(request):
    """The records of each of the TRIALS of the modules that are to run, made all at once."""
    items = [it for it in request.session.items if it.path.parent == Path(__file__).parent]
    modules = dict.fromkeys(item.module for item in items if "traces" in item.fixturenames)
    trials = [trial for module in modules for trial in module.TRIALS]
    return asyncio.run(traces_of(sorted(trials, key=lambda it: "slow" not in it.switches), JOBS))
