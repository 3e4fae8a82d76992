import os
from contextlib import closing

import pytest

from export_sdk.qualcomm.native.reserve import Reserve
from export_sdk.system import cores
from tests.runners.emulator import needs_emulator, workers

pytestmark = needs_emulator


@pytest.fixture
def allowed():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    return os.sched_getaffinity(0)


def test_a_waiting_worker_leaves_this_core_alone_until_it_is_handed_out(allowed):
    with closing(Reserve(60)) as reserve:
        reserve.fill(2)
        assert [len(allowed - os.sched_getaffinity(one.pid)) for one in workers()] == [1, 1]
        with reserve.worker() as worker:
            assert os.sched_getaffinity(worker.pid) == allowed
            assert len(workers()) == 2
    assert workers() == []


def test_workers_that_share_samples_share_no_core_and_the_first_keeps_its_own(allowed):
    reserve = Reserve(60)
    with reserve.worker() as first, reserve.worker() as second:
        cores.confine(first.pid, {max(allowed)})
        ours, theirs = cores.shares([first.pid, second.pid])
    assert (ours & theirs, ours | theirs, max(allowed) in ours) == (set(), allowed, True)
