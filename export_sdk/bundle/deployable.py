"""Whether a bundle holds something to ship: a DLC that passed, for a target that nothing blocks."""

from export_sdk.bundle.manifest import Manifest
from export_sdk.records import Check, Hop

_NAME = "deployable"
_HOPS = ("frozen", "onnx", "hexagon")


def deployable(manifest: Manifest) -> Check:
    """`failed` for a bundle that failed, and `skipped` for one in which something was not made or not proved.

    It goes by the hops, checks and findings, so it holds for a bundle that was written without the key too.
    """
    if failed := [verdict.name for verdict in manifest.verdicts if verdict.status == "failed"]:
        return Check(_NAME, "failed", f"Nothing to ship: {', '.join(failed)} failed.")
    if manifest.status == "failed":
        return Check(_NAME, "failed", "Nothing to ship: the bundle failed.")
    reason = _shortfall(manifest)
    return Check(_NAME, "skipped" if reason else "passed", reason)


def _shortfall(manifest: Manifest) -> str:
    hops = {name: Hop(name, "skipped", "It did not run.") for name in _HOPS}
    hops |= {hop.name: hop for hop in manifest.parity}
    if hops["frozen"].status == "skipped":
        return f"Nothing is proved. {_sentence(hops['frozen'].reason)}"
    if _ran_on_a_device(manifest):
        return ""
    if blockers := [finding for finding in manifest.findings if finding.severity == "blocker"]:
        is_emulated = hops["hexagon"].status == "passed"
        lead = "A blocker stands, though the DLC passed." if is_emulated else "The target cannot run this model."
        return f"{lead} {_sentence(blockers[0].message)}"
    if hops["hexagon"].status == "skipped":
        return f"There is no verified DLC. {_sentence(hops['hexagon'].reason)}"
    if hops["onnx"].status == "skipped":
        return f"The DLC's graph is not proved. {_sentence(hops['onnx'].reason)}"
    return ""


def _ran_on_a_device(manifest: Manifest) -> bool:
    """A device that ran a file of this bundle, ours or the vendor's, outranks the emulator and the manuals."""
    passed = {verdict.name for verdict in manifest.verdicts if verdict.status == "passed"}
    return {"device", "device_model"} <= passed


def _sentence(text: str) -> str:
    return text if not text or text.endswith(".") else f"{text[0].upper()}{text[1:]}."
