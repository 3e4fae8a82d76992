import pytest
import tensorflow.compat.v1 as tf

from export_sdk.errors import InputError
from export_sdk.options.files import make_config
from export_sdk.sources.load import load_model
from export_sdk.training.obstacles import find_obstacles
from export_sdk.training.state import State
from export_sdk.training.subgraph import find_subgraph, likely_subgraph
from export_sdk.training.untrain import untrain
from tests.building import batch_norm, checkpoint, old_dropout, prepared, weight


def subgraph_of(path, find=find_subgraph, **options):
    config = make_config(model=path, **options)
    return find(load_model(config, None), config)


def troubled(x):
    tf.placeholder(tf.float32, (1, 4), "idle")
    total = weight("total", 1, 4, trainable=False)
    y = old_dropout(x @ weight("w", 4, 4), 0.5) + total
    tf.assign(total, y, name="remember")
    return tf.py_func(pytest.fail, [y + tf.random_normal((1, 4), mean=1.0, name="noise")], tf.float32, name="python")


def test_all_that_bars_an_export_is_returned_and_the_export_refuses_the_first(tmp_path):
    path, options = checkpoint(tmp_path, troubled, (1, 4)), {"inputs": ["x", "idle"], "outputs": "y"}
    untrained = untrain(subgraph_of(path, **options), "moving")
    assert untrained.state == [State("total", "total", "remember", is_loose=True)]
    assert list(untrained.unsafe) == ["python"]
    assert untrained.random == ["noise/RandomStandardNormal"]
    assert [change.name for change in untrained.changes if change.alters_meaning] == ["dropout"]
    obstacles = list(find_obstacles(untrained))
    assert [obstacle.kind for obstacle in obstacles] == ["endpoints", "state", "unsafe", "random"]
    with pytest.raises(InputError, match="do not depend on --input 'idle:0'") as raised:
        prepared(path, **options)
    assert (raised.value.cause, raised.value.fix) == (obstacles[0].cause, obstacles[0].fix)


def switched(x):
    hidden = batch_norm(x @ weight("w", 4, 4), "norm", tf.placeholder(tf.bool, (), "training"), fused=False)
    return old_dropout(hidden, tf.placeholder(tf.float32, (), "keep")) @ weight("last", 4, 2)


def test_the_likely_subgraph_has_the_exports_endpoints_and_switches(tmp_path):
    path = checkpoint(tmp_path, switched, resource=True)
    for find in (find_subgraph, likely_subgraph):
        subgraph = subgraph_of(path, find)
        assert (list(subgraph.inputs), subgraph.outputs) == (["x"], ["y"])
        assert subgraph.pins == {"training": False, "keep": 1}
    assert not list(find_obstacles(untrain(subgraph_of(path), "moving")))


@pytest.mark.parametrize(("const", "labels"), [("training=false", []), ("keep=0.5", ["keep:0"])])
def test_it_tells_which_constants_turn_training_on(tmp_path, const, labels):
    assert subgraph_of(checkpoint(tmp_path, switched, resource=True), consts=const).switched_to_training() == labels
