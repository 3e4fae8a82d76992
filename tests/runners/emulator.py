import psutil
import pytest

from export_sdk.runners.hexagon import unavailable_reason

needs_emulator = pytest.mark.skipif(bool(unavailable_reason()), reason=str(unavailable_reason()))


def workers(parent=None):
    return [child for child in psutil.Process(parent).children() if "export_sdk.qualcomm.worker" in child.cmdline()]
