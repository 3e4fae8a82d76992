"""TensorFlow models to verified frozen graphs and Qualcomm DLCs.

The names below are the public API. Each loads on first use, so importing this package is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from export_sdk.config import ExportConfig
from export_sdk.errors import BlockedError, ExportSdkError, InputError, InternalError
from export_sdk.version import __version__

if TYPE_CHECKING:
    from export_sdk.api.checking import CheckResult, check
    from export_sdk.api.comparison import Comparison, compare
    from export_sdk.api.diagnostics import DoctorResult, doctor
    from export_sdk.api.exporting import ExportResult, export
    from export_sdk.api.inspection import Inspection, inspect
    from export_sdk.api.running import RunResult, run
    from export_sdk.api.verification import VerifyResult, verify
    from export_sdk.bundle.manifest import Manifest
    from export_sdk.records import Change, Check, Endpoint, Finding, Hop

_HOMES = {
    "api.checking": ("CheckResult", "check"),
    "api.comparison": ("Comparison", "compare"),
    "api.diagnostics": ("DoctorResult", "doctor"),
    "api.exporting": ("ExportResult", "export"),
    "api.inspection": ("Inspection", "inspect"),
    "api.running": ("RunResult", "run"),
    "api.verification": ("VerifyResult", "verify"),
    "bundle.manifest": ("Manifest",),
    "records": ("Change", "Check", "Endpoint", "Finding", "Hop"),
}

__all__ = [
    "BlockedError",
    "Change",
    "Check",
    "CheckResult",
    "Comparison",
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
    "check",
    "compare",
    "doctor",
    "export",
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
