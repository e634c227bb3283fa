"""The runs of scripts/abuse, made small. Each asserts for itself what must hold."""

import sys

import pytest

from bench.abuse import churn, limits, stalls
from bench.clients import Legacy, Modern

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")


@pytest.mark.parametrize("era", [Modern, Legacy])
async def test_streams_that_never_read_cost_the_others_nothing(era):
    await stalls.stalled_streams(era, streams=40, stall_seconds=2)


async def test_a_client_that_never_reads_its_answer_is_dropped():
    await stalls.unread_answers(clients=4, stall_seconds=2)


async def test_a_blocked_stdout_and_a_full_disk_do_not_stop_serving():
    await stalls.broken_outputs(requests=400)


async def test_clients_that_come_and_go_leave_nothing_behind():
    await churn.churn(connections=1600, idle_seconds=2)


async def test_abandoned_sessions_expire():
    await churn.abandoned_sessions(sessions=20, idle_seconds=2)


async def test_a_request_that_never_ends_is_given_up():
    await churn.slow_senders(clients=9, seconds=2)


async def test_input_at_and_beyond_each_limit_is_answered():
    await limits.large_inputs()


async def test_a_full_table_refuses():
    await limits.full_tables()


async def test_input_that_is_held_at_once_has_a_bound():
    await limits.hoarded_input(16, **{"wire.connection.MAX_HELD_BYTES": 4 * 2**20})


async def test_running_out_of_descriptors_spares_those_who_are_in():
    await limits.no_descriptors(clients=140, descriptors=128)
