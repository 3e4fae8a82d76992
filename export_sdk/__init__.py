"""TensorFlow models to verified frozen graphs and Qualcomm DLCs.

The names below are the public API. Each loads on first use, so importing this package is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from export_sdk.errors import BlockedError, ExportSdkError, InputError, InternalError
from export_sdk.options.config import ExportConfig
from export_sdk.version import __version__

if TYPE_CHECKING:
    from export_sdk.api.batch import BatchResult, batch, export_for_chips
    from export_sdk.api.check import CheckResult, check
    from export_sdk.api.compare import Comparison, compare
    from export_sdk.api.doctor import DoctorResult, doctor
    from export_sdk.api.export import ExportResult, export
    from export_sdk.api.inspect import Inspection, inspect
    from export_sdk.api.run import RunResult, run
    from export_sdk.api.verify import VerifyResult, verify
    from export_sdk.bundle.batch_entry import BatchEntry
    from export_sdk.bundle.manifest import Manifest
    from export_sdk.records import Change, Check, Decision, Endpoint, Finding, Hop

_HOMES = {
    "api.batch": ("BatchResult", "batch", "export_for_chips"),
    "api.check": ("CheckResult", "check"),
    "api.compare": ("Comparison", "compare"),
    "api.doctor": ("DoctorResult", "doctor"),
    "api.export": ("ExportResult", "export"),
    "api.inspect": ("Inspection", "inspect"),
    "api.run": ("RunResult", "run"),
    "api.verify": ("VerifyResult", "verify"),
    "bundle.batch_entry": ("BatchEntry",),
    "bundle.manifest": ("Manifest",),
    "records": ("Change", "Check", "Decision", "Endpoint", "Finding", "Hop"),
}

__all__ = [
    "BatchEntry",
    "BatchResult",
    "BlockedError",
    "Change",
    "Check",
    "CheckResult",
    "Comparison",
    "Decision",
    "DoctorResult",
    "Endpoint",
    "ExportConfig",
    "ExportResult",
    "ExportSdkError",
    "Finding",
    "Hop",
    "InputError",
    "Inspection",
    "InternalError",
    "Manifest",
    "RunResult",
    "VerifyResult",
    "__version__",
    "batch",
    "check",
    "compare",
    "doctor",
    "export",
    "export_for_chips",
    "inspect",
    "run",
    "verify",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
