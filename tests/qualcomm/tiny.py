"""Tiny TensorFlow models, taken through the real passes, with samples and TensorFlow's own answers."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.options.config import ExportConfig
from export_sdk.parity.examiner import Examiner
from export_sdk.pipeline.placing import build_target
from export_sdk.pipeline.prepare import prepare_model
from export_sdk.pipeline.settings import settle_export
from export_sdk.sources.load import load_model
from export_sdk.system.scratch import scratch_folder


@dataclass(frozen=True)
class Tiny:
    model: InferenceGraph
    samples: Samples
    expected: Samples

    def build(self, folder, findings=(), **options):
        """What the stage made, with its files moved into `folder`."""
        config, target = settle_export(ExportConfig(**{"precision": "float", "split": False, **options}))
        with scratch_folder(folder) as workspace:
            made = build_target(Examiner(self.model, self.samples, self.expected), target, config, workspace)
            made.findings = made.findings_beside(findings)
            made.files = {name: path.rename(folder / name) for name, path in made.files.items()}
        return made


def statuses(made):
    return {hop.name: hop.status for hop in made.hops.values()}


def weights(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


def _values(random, tensor):
    """Floats that fp16 holds exactly, so that an op that rounds or compares has one right answer."""
    shape, dtype = tuple(tensor.shape), tensor.dtype
    values = random.integers(-1024, 1024, shape) / 1024 if dtype.is_floating else random.integers(0, 3, shape)
    return np.asarray(values).astype(dtype.name)


def _ends(function, specs):
    inputs = {}
    for index, spec in enumerate(specs):
        *shape, dtype = spec if spec and isinstance(spec[-1], str) else (*spec, "float32")
        inputs[f"x{index}"] = tf.compat.v1.placeholder(dtype, shape, f"x{index}")
    results = tf.nest.flatten(function(*inputs.values()))
    return inputs, {f"y{index}": tf.identity(result, f"y{index}") for index, result in enumerate(results)}


def _model(session, inputs, outputs):
    typed = tuple(f"{name}:0:{','.join(map(str, x.shape))}".rstrip(":") for name, x in inputs.items())
    config = ExportConfig(inputs=typed, outputs=tuple(outputs))
    return prepare_model(load_model(config, session), config).clean


def tiny(function, *specs):
    """Inputs are x0, x1, ... and outputs y0, y1, ...; a spec is a shape, which may end in a dtype."""
    random = np.random.default_rng(1)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs, outputs = _ends(function, specs)
        feed = {name: _values(random, tensor) for name, tensor in inputs.items()}
        answers = session.run(outputs, {inputs[name]: value for name, value in feed.items()})
        model = _model(session, inputs, outputs)
    return Tiny(model, Samples.of([feed]), Samples.of([{name: np.asarray(y) for name, y in answers.items()}]))


def unrun(function, *specs):
    """The model of `tiny` alone, which may be too large to run."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return _model(session, *_ends(function, specs))
