"""What became of one model for one chip in a batch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from export_sdk.bundle.manifest import Manifest


@dataclass(frozen=True)
class BatchEntry:
    """One pair of a model and a chip. `exit_code` is what `export` would give, and None while it is `pending`.

    Only a bundle that is `exported` or `unchanged` has a `manifest`; otherwise `error` says why there is none, and
    what lies at `bundle` is from an earlier run. `model` is empty where one model is exported for several chips.
    """

    model: str
    soc: str
    bundle: Path
    outcome: Literal["exported", "unchanged", "error", "pending"] = "pending"
    exit_code: int | None = None
    error: str = "The batch has not got this far: it is still running, or it was stopped."
    manifest: Manifest | None = None

    @property
    def name(self) -> str:
        """The bundle's path in the batch's folder."""
        return f"{self.model}/{self.soc}" if self.model else self.soc

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    @property
    def deployable(self) -> bool:
        return bool(self.manifest and self.manifest.deployable)
