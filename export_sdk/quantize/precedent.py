"""--recipe: the precisions and methods of an earlier export, for a model with the same layers and other weights."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from statistics import median_low

from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed
from export_sdk.quantize.encodings import LEVELS, Level
from export_sdk.quantize.record import TERM, LayerRecord, QuantizationRecord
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
    def doubled(self) -> list[str]:
        """The layers that ran in two terms."""
        return [name for change in self.changes if change.name == "two_terms" for name in change.nodes]

    def methods(self, layers: Sequence[LayerRecord]) -> dict[str, str]:
        """A split model has a set of them for each part, and these layers get that of the part that they match."""
        earlier, choices = self.quantization["layers"], defaultdict(list)
        for method in self.quantization["methods"]:
            choices[method["name"]].append(method["choice"])
        is_input = [layer["op"] == "Placeholder" for layer in earlier]
        starts = [index for index in range(1, len(earlier)) if is_input[index] and not is_input[index - 1]]
        part = median_low(bisect_right(starts, old) for old, _ in _paired(earlier, layers))
        return {name: by_part[min(part, len(by_part) - 1)] for name, by_part in choices.items()}

    def in_two_terms(self, layers: Sequence[LayerRecord]) -> list[str]:
        """Those of these layers, which all run once, that stand where a doubled one stood."""
        terms = {f"{name}/{TERM}": name for name in self.doubled}
        seconds = {f"{term}_1" for term in terms}
        once = (layer for layer in self.quantization["layers"] if layer["macs"] and layer["name"] not in seconds)
        earlier: list[LayerRecord] = [{**layer, "name": terms.get(layer["name"], layer["name"])} for layer in once]
        now = [layer for layer in layers if layer["macs"]]
        return [now[new]["name"] for old, new in _paired(earlier, now) if earlier[old]["name"] in self.doubled]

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
