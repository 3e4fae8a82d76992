import tracemalloc

import numpy as np

from export_sdk.feeds.calls import with_states
from export_sdk.feeds.samples import Samples


def test_each_call_gets_the_state_before_it_and_states_are_not_held():
    samples = Samples.of({"x": np.float32(1)} for _ in range(50))
    initial = {"sum": np.zeros(2**16, np.float32)}
    tracemalloc.start()
    try:
        calls = with_states(samples, lambda feed, _: {"new": feed["sum"] + feed["x"]}, {"sum": "new"}, initial)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [calls[index]["sum"][-1] for index in (49, 0, 7, -2)] == [49, 0, 7, 48]
    assert peak < 10 * initial["sum"].nbytes
