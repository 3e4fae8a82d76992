import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Its idle threads spin, which slows tests that share the cores tenfold.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def worker():
    """One emulator's process for all the tests of a file."""
    # NumPy must load after the settings above.
    from export_sdk.qualcomm.native.hexagon import start_worker

    with start_worker(900) as shared:
        yield shared
