"""A folder with what the scripts need of a bundle."""

from export_sdk.bundle.samples import write_calibration, write_samples
from export_sdk.bundle.scripts import write_scripts
from export_sdk.feeds.random import random_samples
from export_sdk.options.config import ExportConfig
from export_sdk.qualcomm.target import resolve_target
from tests.feeds.helpers import tensor

ODD_NAMES = ["a b'c\"d", "$(: >sprung)`: >sprung`\\", "../模型\n: >sprung #‘x’{{ 1 }}"]


def scripted(parent, inputs=("x",), outputs=("y",), passed=True, dlc=True, overrides=b"{}", **options):
    folder = parent / "my $bundle's é"
    folder.mkdir()
    inputs, outputs = [tensor(name) for name in inputs], [tensor(name) for name in outputs]
    samples = random_samples(inputs, 3, 0, (0, 1))
    write_samples(folder, inputs, outputs, samples, lambda feed: {o.name: feed[inputs[0].name] for o in outputs})
    (folder / "model.pb").write_bytes(b"graph")
    if dlc:
        (folder / ("model.dlc" if passed else "failed.dlc")).write_bytes(b"ours")
    if options.get("precision", "float") != "float":
        write_calibration(folder, inputs, samples)
        (folder / "quantization_overrides.json").write_bytes(overrides)
    files = [path.name for path in folder.iterdir()]
    return folder, write_scripts(folder, resolve_target(ExportConfig(**options)), inputs, outputs, files, passed)
