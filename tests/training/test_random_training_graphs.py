import tensorflow.compat.v1 as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.building import (
    assert_close,
    batch_norm,
    control_flow,
    exported_result,
    inference_result,
    noise,
    old_dropout,
    ops_of,
    prepared,
    trained_session,
    weight,
)

BLOCKS = st.fixed_dictionaries(
    {
        "layer": st.sampled_from(["conv", "depthwise", "atrous", "transposed"]),
        "norm": st.sampled_from([None, "flag", "baked"]),
        "fused": st.booleans(),
        "in_place": st.booleans(),
        "dropout": st.sampled_from([None, "fixed", "keep", "rate", "flag"]),
        "residual": st.booleans(),
    }
)
RECIPES = st.fixed_dictionaries(
    {
        "blocks": st.lists(BLOCKS, min_size=1, max_size=3),
        "pipeline": st.sampled_from(["placeholder", "queue", "iterator", "py_func"]),
        "batch": st.sampled_from([1, 3, 6]),
        "inverted": st.booleans(),
        "resource": st.booleans(),
        "control_flow": st.sampled_from([1, 2]),
    }
)
SHAPE = (6, 6, 3)


def layer(x, name, kind, batch):
    kernel = weight(name, 3, 3, 3, 1 if kind == "depthwise" else 3)
    if kind == "depthwise":
        return tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME")
    if kind == "transposed":
        return tf.nn.conv2d_transpose(x, kernel, [batch, *SHAPE], 1)
    return tf.nn.atrous_conv2d(x, kernel, 2 if kind == "atrous" else 1, "SAME")


def dropout(x, kind, flag):
    if kind == "flag":
        return tf.cond(flag, lambda: old_dropout(x, 0.6), lambda: x)
    if kind == "rate":
        return tf.nn.dropout(x, rate=tf.placeholder(tf.float32, []))
    return old_dropout(x, 0.8 if kind == "fixed" else tf.placeholder(tf.float32))


def network(x, recipe, batch, flag=None):
    """Without a flag, the inference graph."""
    for at, block in enumerate(recipe["blocks"]):
        y = layer(x, f"w{at}", block["layer"], batch)
        if block["norm"]:
            training = flag is not None and (flag if block["norm"] == "flag" else True)
            y = batch_norm(y, f"bn{at}", training, block["fused"], block["in_place"])
        y = tf.tanh(y)
        if block["dropout"] and flag is not None:
            y = dropout(y, block["dropout"], flag)
        x = x + y if block["residual"] else y
    return tf.reshape(x, [batch, -1]) @ weight("head", 108, 2)


def pipeline(kind, batch):
    shapes = [(batch, *SHAPE), (batch, 2)]
    if kind == "placeholder":
        return [tf.placeholder(tf.float32, shape) for shape in shapes]
    if kind == "queue":
        return tf.FIFOQueue(8, [tf.float32] * 2, [shape[1:] for shape in shapes]).dequeue_many(batch)
    if kind == "iterator":
        return tf.data.Iterator.from_structure((tf.float32,) * 2, tuple(shapes)).get_next()
    tensors = tf.py_func(lambda: None, [], [tf.float32] * 2)
    for tensor, shape in zip(tensors, shapes, strict=True):
        tensor.set_shape(shape)
    return tensors


@settings(max_examples=30)
@given(RECIPES)
def test_each_export_equals_a_separately_built_inference_graph(tmp_path_factory, recipe):
    resource = recipe["resource"] or recipe["control_flow"] == 2
    with control_flow(recipe["control_flow"]), trained_session(resource) as finish:
        x, labels = pipeline(recipe["pipeline"], recipe["batch"])
        flag = tf.placeholder(tf.bool, [])
        y = network(x, recipe, recipe["batch"], tf.logical_not(flag) if recipe["inverted"] else flag)
        tf.train.MomentumOptimizer(0.1, 0.9).minimize(tf.losses.softmax_cross_entropy(labels, y))
        path = tf.train.Saver().save(finish(), str(tmp_path_factory.mktemp("random") / "model"))
    result, sample = prepared(path), noise(1, *SHAPE)
    assert [endpoint.source for endpoint in (*result.clean.inputs, *result.clean.outputs)] == [x.name, y.name]
    assert_close(exported_result(result, sample), inference_result(lambda x: network(x, recipe, 1), sample))
    assert not {"Switch", "Merge", "Identity", "Shape", "FusedBatchNorm", "SpaceToBatchND"} & set(
        ops_of(result.clean.graph)
    )
