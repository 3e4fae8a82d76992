import pytest

from tests.building import assert_close, exported_result, ops_of, prepared
from tests.training.random_graphs import TRAPS, draw, meant, save
from tests.training.random_verdicts import is_right, sample_for, verdict

NO_TRAPS = dict.fromkeys(TRAPS)


@pytest.mark.parametrize("seed", range(30))
def test_each_export_equals_a_separately_built_inference_graph(tmp_path, seed):
    recipe = draw(seed) | NO_TRAPS
    path, *endpoints = save(recipe, tmp_path / "model")
    result, sample = prepared(path), sample_for(recipe)
    assert [endpoint.source for endpoint in (*result.clean.inputs, *result.clean.outputs)] == endpoints
    assert_close(exported_result(result, sample), meant(recipe, sample))
    assert not {"Switch", "Merge", "Identity", "Shape", "FusedBatchNorm", "SpaceToBatchND"} & set(
        ops_of(result.clean.graph)
    )


@pytest.mark.parametrize("seed", [*range(30, 70), 844])
def test_an_awkward_graph_exports_rightly_or_is_a_question_with_a_right_answer(tmp_path, seed):
    assert verdict(draw(seed), tmp_path) in ("right", "question")


def test_the_judge_sees_another_model(tmp_path):
    recipe = draw(0) | NO_TRAPS
    result = prepared(save(recipe, tmp_path / "model")[0])
    assert not is_right(result, recipe | {"unscaled_dropout": "fixed"})
