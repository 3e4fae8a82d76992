"""manifest.json: what a bundle holds, how it was made and what was proved."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, WrapValidator

from export_sdk import limits
from export_sdk.bundle import layout
from export_sdk.bundle.files import entries, is_inside
from export_sdk.bundle.journal import recover
from export_sdk.errors import InputError, InternalError, one_line
from export_sdk.options.config import PATHS, ExportConfig
from export_sdk.options.files import builder_file, objects_file
from export_sdk.quantize.record import QuantizationRecord
from export_sdk.records import (
    Change,
    Check,
    Cost,
    Count,
    Decision,
    Deployment,
    Endpoint,
    Finding,
    Hop,
    Part,
    Slice,
    StatePair,
    Task,
)
from export_sdk.system.hashing import sha256, sha256_by_name
from export_sdk.system.jsonable import adapter, to_json

SCHEMA_VERSION = 1
# A stored manifest has its version and these, though Manifest has defaults for them.
REQUIRED = ("source", "config", "versions", "parity", "pins", "findings", "changes", "commands", "files")


def _inside(name: str) -> str:
    if not name or name.startswith("/") or ".." in name.split("/"):
        raise ValueError("a path inside the bundle")
    return name


def _without_nulls(config: Any) -> Any:
    return {name: value for name, value in config.items() if value is not None} if isinstance(config, dict) else config


def _as_stored(record: Any, check: Any) -> Any:
    check(record)
    return record


_Inside = Annotated[str, AfterValidator(_inside)]
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


@dataclass(frozen=True)
class SourceRecord:
    """The model that was exported. A live one has no path.

    `is_quantised` says that it computes in integers, and is None in a bundle of an earlier release.
    """

    path: Path | None = None
    kind: str = ""
    sha256: str | None = None
    tensorflow_version: str | None = None
    is_quantised: bool | None = None


@dataclass(frozen=True)
class SampleRecord:
    """The origins of the files in samples/; the fields are those of Samples."""

    count: Count = 0
    random: bool = False
    origins: tuple[str, ...] = ()
    labels: tuple[tuple[int, ...], ...] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The record of a bundle. Once written, a relative path in `config` or `source` starts at the bundle.

    `deployable` says whether there is something to ship, and is None in a bundle of an earlier release. `vendor`
    is the hop of the quantised files that convert.sh reads. It stands apart from `parity`, as it fails no bundle.
    """

    schema_version: Annotated[int, Field(ge=1, le=SCHEMA_VERSION)] = SCHEMA_VERSION
    status: Literal["passed", "failed"]
    deployable: bool | None = None
    undeployable_reason: str = ""
    inputs: tuple[Endpoint, ...]
    outputs: Annotated[tuple[Endpoint, ...], Field(min_length=1)]
    source: SourceRecord = field(default_factory=SourceRecord)
    notes: tuple[str, ...] = ()
    pins: Mapping[str, Any] = field(default_factory=dict)
    preprocessing: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    samples: SampleRecord = field(default_factory=SampleRecord)
    findings: tuple[Finding, ...] = ()
    checks: tuple[Check, ...] = ()
    commands: Mapping[str, list[str]] = field(default_factory=dict)
    config: Annotated[ExportConfig, BeforeValidator(_without_nulls)] = field(default_factory=ExportConfig)
    versions: Mapping[str, str] = field(default_factory=dict)
    parity: tuple[Hop, ...] = ()
    quantization: Annotated[QuantizationRecord | None, WrapValidator(_as_stored)] = None
    changes: tuple[Change, ...] = ()
    decisions: tuple[Decision, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)
    slices: Mapping[str, tuple[Slice, ...]] = field(default_factory=dict)
    files: Mapping[_Inside, _Digest] = field(default_factory=dict)
    tasks: Mapping[str, Task] = field(default_factory=dict)
    deploy: Deployment | None = None
    cost: Cost | None = None
    state: tuple[StatePair, ...] = ()
    parts: tuple[Part, ...] = ()
    vendor: Hop | None = None

    @property
    def has_quantised_source(self) -> bool:
        if self.source.is_quantised is not None:
            return self.source.is_quantised
        # An earlier release shows it only by judging the `frozen` hop in decibels, or by its accuracy.
        frozen = [hop for hop in self.parity if hop.name == "frozen"]
        in_decibels = any(output.slack_db is not None for hop in frozen for output in hop.outputs)
        return in_decibels or any("accuracy drop" in hop.mark for hop in frozen)

    @property
    def rescaled(self) -> set[str]:
        """The tensors to which equalisation gave other values on purpose."""
        return set(self.quantization["rescaled"]) if self.quantization else set()

    @property
    def carried(self) -> dict[str, str]:
        """The output that each input of state takes in the next call."""
        return {pair.input: pair.output for pair in self.state}

    @property
    def own_inputs(self) -> tuple[Endpoint, ...]:
        """Those that samples are given for."""
        return tuple(endpoint for endpoint in self.inputs if endpoint.name not in self.carried)

    @property
    def verdicts(self) -> tuple[Hop | Check, ...]:
        """All that can fail the bundle."""
        return (*self.parity, *self.checks)

    @property
    def hops(self) -> tuple[Hop, ...]:
        """All that are shown."""
        return (*self.parity, self.vendor) if self.vendor else self.parity

    @property
    def vendor_failed(self) -> bool:
        return self.vendor is not None and self.vendor.status == "failed"

    def with_hop(self, hop: Hop) -> "Manifest":
        """With this verdict in place of the recorded one of its name, or else after the others."""
        hops = {one.name: one for one in (*self.parity, hop)}
        return replace(self, parity=tuple(hops.values()))


def write_manifest(folder: Path, manifest: Manifest) -> Manifest:
    """Write it last but for the log: it hashes every other file. Returns what read_manifest would."""
    names = [
        name for name in entries(folder) if name not in (layout.MANIFEST, layout.LOG) and (folder / name).is_file()
    ]
    manifest = _portable(_with_color(manifest), folder)
    document = to_json(replace(manifest, files=sha256_by_name(folder, names)))
    try:
        written = _checked(document)
    except ValueError as fault:
        raise InternalError(f"The new manifest breaks its schema: {fault}.") from fault
    # A path's undecodable bytes are lone surrogates, which backslashreplace writes as JSON's own escapes.
    text = json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / layout.MANIFEST).write_text(text + "\n", "utf-8", "backslashreplace")
    return written


def _with_color(manifest: Manifest) -> Manifest:
    """The default colour is known only once images were read. An input of one channel gets grey whatever it is."""
    used = {contract.get("color") for contract in manifest.preprocessing.values()}
    if manifest.config.color or not used & {"rgb", "gray"}:
        return manifest
    return replace(manifest, config=replace(manifest.config, color="rgb" if "rgb" in used else "gray"))


def _portable(manifest: Manifest, folder: Path) -> Manifest:
    config = manifest.config

    def stored(path: Path | None) -> Path | None:
        if path is None:
            return None
        # A link keeps its own name, since a checkpoint's files are found by name.
        real = Path(os.path.realpath(path))
        named = real if path.name == ".." else Path(os.path.realpath(path.parent), path.name)
        for bundle in map(os.path.realpath, (folder, config.out_dir)):
            for place in (named, real):
                if place.is_relative_to(bundle):
                    return place.relative_to(bundle)
        return named

    changed: dict[str, Any] = {name: stored(getattr(config, name)) for name in PATHS}
    if builder := builder_file(config.builder):
        changed["builder"] = f"{stored(builder[0])}:{builder[1]}"
    if objects := objects_file(config.custom_objects):
        changed["custom_objects"] = str(stored(objects))
    source = replace(manifest.source, path=stored(manifest.source.path))
    return replace(manifest, config=replace(config, **changed), source=source)


def _checked(document: Any) -> Manifest:
    """Keys from a later release are passed over. A ValueError says where the document breaks the schema."""
    for key in ("schema_version", *REQUIRED):
        if not isinstance(document, dict) or key not in document:
            raise ValueError(f"$: {key!r} is a required property")
    try:
        manifest = adapter(Manifest).validate_python(document)
        faults = _conversions(document)
    except ValidationError as error:
        faults = error.errors()
    if faults:
        place = ".".join(map(str, ("$", *faults[0]["loc"])))
        raise ValueError(f"{place:.100}: {faults[0]['msg'].replace('Value error, ', 'Give ')}")
    return manifest


def _conversions(document: Any) -> list[Any]:
    """The faults that only strict mode sees, such as "3" or true for a number. Options stay as lenient as in a file."""
    # Only from JSON does strict mode take a list for a tuple, and its parser takes no lone surrogates.
    text = json.dumps(document | {"config": {}}, ensure_ascii=False).encode(errors="replace")
    try:
        adapter(Manifest).validate_json(text, strict=True)
    except ValidationError as error:
        return list(filter(_is_conversion, error.errors()))
    return []


def _is_conversion(fault: Any) -> bool:
    """As in the schema, 3.0 is a whole number, and a float that is not finite is text."""
    if fault["type"] == "float_type":
        return fault["input"] not in ("nan", "inf", "-inf")
    return fault["type"] == "bool_type" or (fault["type"] == "int_type" and not isinstance(fault["input"], float))


def _load(folder: Path) -> Any:
    path = folder / layout.MANIFEST
    if not path.is_file():
        raise FileNotFoundError
    if path.stat().st_size > limits.CONFIG_BYTES:
        raise ValueError(f"it is over {limits.CONFIG_BYTES >> 20} MiB")
    return json.loads(path.read_bytes())


class DamagedManifestError(InputError):
    """The error for a manifest.json that is cut off or breaks its schema."""


def read_manifest(folder: Path) -> Manifest:
    """Also finishes a write into the folder that was cut off."""
    path, fix = folder / layout.MANIFEST, "Restore the bundle from a copy, or export again into a new folder."
    try:
        recover(folder)
        document = _load(folder)
    except FileNotFoundError:
        state = f"is not a bundle: it has no {layout.MANIFEST}" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {state}.", "Name a folder that `export` wrote.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check its name and permissions.") from error
    except (ValueError, RecursionError) as error:
        raise DamagedManifestError(f"{path} is not valid JSON: {one_line(error)}.", fix) from error
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise InputError(f"{path} has schema version {version}, from a later release.", "Upgrade export-sdk.")
    try:
        return _checked(document)
    except ValueError as fault:
        raise DamagedManifestError(f"{path} breaks the manifest schema at {fault}.", fix) from fault


def listed_files(folder: Path) -> list[str] | None:
    """The files that the folder's manifest lists, whatever its version; None where the folder is no bundle."""
    try:
        document = _load(folder)
    except (OSError, ValueError, RecursionError):
        return None
    is_ours = isinstance(document, dict) and {"schema_version", "parity"} <= document.keys()
    return list(document["files"]) if is_ours and isinstance(document.get("files"), dict) else None


def is_bundle(path: Path) -> bool:
    """Whether this folder holds a manifest of ours, valid or not."""
    try:
        recover(path)
    except OSError:
        return False
    return listed_files(path) is not None


def altered_files(folder: Path, manifest: Manifest) -> list[str]:
    """The listed files that are missing, changed, unreadable, or links that lead out of the bundle."""

    def is_intact(path: Path, digest: str) -> bool:
        try:
            return is_inside(path, folder) and path.is_file() and sha256(path) == digest
        except (OSError, ValueError):
            return False

    return [name for name, digest in manifest.files.items() if not is_intact(folder / name, digest)]
