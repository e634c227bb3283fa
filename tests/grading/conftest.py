import asyncio

import pytest

from tests.grading.trials import traces_of


@pytest.fixture(scope="module")
def traces(request):
    """The records of each of the module's TRIALS, made all at once."""
    trials = sorted(request.module.TRIALS, key=lambda it: "slow" not in it.switches)
    return asyncio.run(traces_of(trials))
