"""The `device_model` check: it passes only where a device ran a file of this very bundle."""

import re
from collections.abc import Mapping
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.files import is_inside
from export_sdk.bundle.manifest import Manifest
from export_sdk.errors import listed
from export_sdk.records import Check, DeviceRun
from export_sdk.runners.device_record import DamagedRecordError, read_hashes, read_run
from export_sdk.system.hashing import sha256

_NAME = "device_model"


def model_file_check(bundle: Path, manifest: Manifest, results: Path) -> Check:
    """Goes by the hashes and the record that the run left in `results`."""
    try:
        hashes, run = read_hashes(results), read_run(results)
    except DamagedRecordError as error:
        return Check(_NAME, "failed", str(error))
    if hashes is None:
        return Check(_NAME, "skipped", "the results have no model.sha256, so it is not known which file ran")
    if any(name.startswith(f"{layout.DEPLOY}/") for name in hashes):
        return _precompiled_check(manifest, hashes, run)
    if len(hashes) > 1:
        return Check(_NAME, "failed", f"{layout.DEVICE_HASH} beside the results names more than one model")
    [(ran, digest)] = hashes.items()
    check = _container_check(bundle, manifest, ran, digest)
    if check.status == "passed" and run and run.emulator:
        return Check(_NAME, "skipped", f"{layout.DEVICE_RUN} says that the emulator gave these results, and no device")
    return check


def _precompiled_check(manifest: Manifest, hashes: Mapping[str, str], run: DeviceRun | None) -> Check:
    shipped = (manifest.deploy.model, *manifest.deploy.binaries) if manifest.deploy else ()
    if others := [name for name in {*shipped, *hashes} if hashes.get(name) != manifest.files.get(name)]:
        return Check(_NAME, "failed", f"the results are not from this bundle's {listed(sorted(others))}: run it again")
    ours = "this bundle's " + " and ".join(f"{name} (SHA-256 {digest[:12]})" for name, digest in hashes.items())
    if run is None:
        return Check(_NAME, "skipped", f"without {layout.DEVICE_RUN}, it is not known whether a device ran {ours}")
    if run.emulator:
        return Check(_NAME, "skipped", f"the emulator, and no device, ran {ours}")
    if not run.runtime:
        return Check(_NAME, "skipped", f"{layout.APP_MAIN}, which does not check the chip, ran {ours}")
    if run.other_chip:
        return Check(_NAME, "skipped", f"a {run.chip}, which is not the chip that it is for, ran {ours}")
    return Check(_NAME, "passed", f"the device ran {ours}")


def _container_check(bundle: Path, manifest: Manifest, ran: str, digest: str) -> Check:
    if ours := next((dlc for dlc in layout.DLCS if manifest.files.get(dlc) == digest), None):
        return Check(_NAME, "passed", f"the device ran this bundle's {ours}")
    made = bundle / ran
    is_vendors = (
        bool(re.fullmatch(layout.VENDOR + r"/[\w./-]{1,200}", ran)) and is_inside(made, bundle) and made.is_file()
    )
    if is_vendors and sha256(made) == digest:
        return Check(_NAME, "passed", f"the device ran this bundle's {ran}")
    if is_vendors or ran in layout.DLCS:
        return Check(_NAME, "failed", f"the device ran another {ran} than this bundle's: run it again")
    return Check(_NAME, "skipped", f"the device ran {ran!r}, which is not in this bundle (SHA-256 {digest})")
