"""--recipe: the precisions and methods of an earlier export, for a model with the same layers and other weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed
from export_sdk.quantize.encodings import LEVELS, Level
from export_sdk.quantize.record import LayerRecord, QuantizationRecord
from export_sdk.records import Change, Finding
from export_sdk.system.jsonable import adapter
from export_sdk.system.text import read_text

_OTHER = "Give the manifest of a quantised export of this architecture, or leave --recipe out to search afresh."
# Other weights may add or drop a step, such as a bias of zeros.
_LEAST_MATCHED = 0.8


@dataclass(frozen=True)
class Precedent:
    """What a manifest says of how its model was quantised."""

    quantization: QuantizationRecord
    changes: Sequence[Change] = ()

    @property
    def methods(self) -> dict[str, str]:
        return {method["name"]: method["choice"] for method in self.quantization["methods"]}

    @property
    def in_two_terms(self) -> list[str]:
        return [name for change in self.changes if change.name == "two_terms" for name in change.nodes]

    def levels(self, layers: Mapping[str, LayerRecord], has_fp16: bool) -> tuple[dict[str, Level], list[Finding]]:
        """For these layers, by their order, ops and sizes: Keras numbers its names anew in each training run."""
        earlier = self.quantization["layers"]
        pairs = _paired(earlier, list(layers.values()))
        names = list(layers)
        levels = {names[new]: earlier[old]["precision"] for old, new in pairs}
        unknown = [name for name in names if name not in levels]
        missing = listed([layers[name]["name"] for name in unknown])
        if len(levels) < _LEAST_MATCHED * len(names) or any(layers[name]["macs"] for name in unknown):
            raise InputError(f"--recipe is for another architecture or input size: it lacks {missing}.", _OTHER)
        if "fp16" in levels.values() and not has_fp16:
            raise InputError("--recipe has layers in fp16, which this chip lacks.", "Leave it out to search afresh.")
        highest = max(levels.values(), key=LEVELS.index)
        message = f"--recipe lacks {missing}, so its highest precision is used there: {highest}."
        return dict.fromkeys(unknown, highest) | levels, [Finding("info", None, message)] if unknown else []


def manifest_of(path: Path) -> Path:
    """--recipe may name the bundle."""
    return path / layout.MANIFEST if path.is_dir() else path


def read_precedent(path: Path) -> Precedent:
    file = manifest_of(path)
    try:
        return adapter(Precedent).validate_json(read_text(file))
    except OSError as error:
        raise InputError(f"--recipe cannot read {str(file)!r}: {error.strerror}.", _OTHER) from error
    except ValueError as error:
        raise InputError(f"--recipe {str(file)!r} is not the manifest of a quantised export.", _OTHER) from error


def _paired(earlier: Sequence[LayerRecord], layers: Sequence[LayerRecord]) -> list[tuple[int, int]]:
    """Positions in both. Names go first, since they tell the like parts of a split model apart."""
    for keys in (("name", "op", "macs"), ("op", "macs")):
        old, new = ([tuple(map(layer.get, keys)) for layer in side] for side in (earlier, layers))
        blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        pairs = [(block.a + step, block.b + step) for block in blocks for step in range(block.size)]
        if len(pairs) == len(layers):
            break
    return pairs
