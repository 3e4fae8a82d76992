"""What convert.sh gives to Qualcomm's own converter: model.quant.pb and its overrides, with their hop."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.errors import InputError, listed
from export_sdk.graph import protos
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import with_port
from export_sdk.lowering.links import source_node
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.metrics import MAX_DB
from export_sdk.parity.vendor_hop import vendor_hop
from export_sdk.quantize.carrying import Carrier
from export_sdk.quantize.encodings import Plan, Recipe
from export_sdk.quantize.fitting import Methods
from export_sdk.quantize.overrides import build_overrides
from export_sdk.quantize.scoring import judged_db
from export_sdk.quantize.tuner import Tuned, Tuner
from export_sdk.records import Arrays, Finding, Hop
from export_sdk.runners.overridden import OverriddenRunner, Stage
from export_sdk.system.scratch import fresh_path

_TRIAL_SAMPLES = 4
# Two simulations of one recipe differ by less, even on so few samples.
_FAULTY_DB = 6.0
# Above this, float32 and a single tie in rounding make such differences.
_EXACT_DB = 50.0
_OWN_DLC = "The `vendor` hop shows what that costs. This bundle's own DLC is not affected."


@dataclass(frozen=True)
class VendorRoute:
    """The two files, the verdict on them, and what could not be carried into them."""

    files: dict[str, Path]
    hop: Hop
    findings: Sequence[Finding]

    @property
    def sqnr_db(self) -> float:
        return round(min(map(judged_db, self.hop.outputs), default=-MAX_DB), 2)


def vendor_route(
    tuner: Tuner, tuned: Tuned, examiner: Examiner, judged: Sequence[int], workspace: Path, joins_prelu: bool = False
) -> VendorRoute:
    tuner.progress(f"Writing {layout.QUANTISED_FROZEN} for the vendor's converter, and simulating it")
    writer = _Writer(tuner, tuned.plan, examiner.model, workspace)
    stage, findings = writer.best(tuned)
    hop = vendor_hop(examiner, [replace(stage, joins_prelu=joins_prelu)], judged, tuner.budget.mark)
    assert stage.overrides is not None
    return VendorRoute({layout.QUANTISED_FROZEN: stage.graph, layout.OVERRIDES: stage.overrides}, hop, findings)


class _Writer:
    """Writes recipes for one plan. The choice between them is made on calibration samples."""

    def __init__(self, tuner: Tuner, plan: Plan, model: InferenceGraph, workspace: Path) -> None:
        self._tuner, self._plan, self._model, self._workspace = tuner, plan, model, workspace
        self._carrier = Carrier(tuner.network, model)

    def best(self, tuned: Tuned) -> tuple[Stage, list[Finding]]:
        """Equalising needs every layer that it touches. The other methods hold for one layer at a time."""
        findings = list(self._left_findings())
        if lost := self._carrier.needed_but_left(tuned.recipe):
            names = tuple(dict.fromkeys(source_node(layer.name) for layer in lost))
            message = f"{layout.QUANTISED_FROZEN} is not equalised: it has no place for the weights of {listed(names)}."
            return self._unequalised(tuned), [Finding("warning", names[0], message, _OWN_DLC, nodes=names)]
        stage = self._write(tuned.recipe)
        if not tuned.recipe.gains:
            return stage, findings
        ours = self._tuner.budget.score(self._expected, self._simulated(tuned.recipe)).sqnr_db
        reached = self._trial_db(stage)
        if reached >= min(ours, _EXACT_DB) - _FAULTY_DB:
            return stage, findings
        plain = self._unequalised(tuned)
        if self._trial_db(plain) <= reached:
            return stage, findings
        message = f"{layout.QUANTISED_FROZEN} is not equalised: in that form it fell {ours - reached:.0f} dB short."
        return plain, [Finding("warning", None, message, _OWN_DLC), *findings]

    def _left_findings(self) -> Iterator[Finding]:
        network = self._tuner.network
        layers = [layer for layer in self._carrier.left if layer.source and network.is_tunable(layer)]
        if names := tuple(dict.fromkeys(source_node(layer.name) for layer in layers)):
            message = f"In {layout.QUANTISED_FROZEN}, {listed(names)} keep the weights and biases of {layout.FROZEN}."
            yield Finding("info", names[0], message, _OWN_DLC, nodes=names)

    def _unequalised(self, tuned: Tuned) -> Stage:
        chosen = tuned.selection.methods
        methods = Methods(rounding=chosen.rounding, bias_correction=chosen.bias_correction, ranges=chosen.ranges)
        return self._write(self._tuner.fit(methods))

    def _write(self, recipe: Recipe) -> Stage:
        model, carried = self._model, self._carrier.carry(recipe, self._plan)
        graph, overrides = (fresh_path(self._workspace, name) for name in (layout.QUANTISED_FROZEN, layout.OVERRIDES))
        protos.write(carried.graph, graph)
        encodings = build_overrides(self._tuner.network, recipe, self._plan, model, carried, self._carrier.left)
        overrides.write_text(json.dumps(encodings, indent=1) + "\n", encoding="utf-8")
        return Stage(graph, overrides, model.inputs, model.outputs)

    @property
    def _expected(self) -> list[Arrays]:
        return self._tuner.expected[:_TRIAL_SAMPLES]

    def _simulated(self, recipe: Recipe) -> Iterator[Arrays]:
        return islice(self._tuner.simulate([recipe], self._plan), _TRIAL_SAMPLES)

    def _trial_db(self, stage: Stage) -> float:
        outputs = [output.name for output in stage.outputs]
        try:
            with OverriddenRunner([stage]) as runner:
                runs = [runner.run(feed, outputs) for feed in islice(self._tuner.checked, _TRIAL_SAMPLES)]
        except InputError:
            return -MAX_DB
        named = ({with_port(name): values for name, values in run.items()} for run in runs)
        return self._tuner.budget.score(self._expected, named).sqnr_db
