"""Seeded random training graphs, each with the inference graph that its author meant, built apart."""

import random

import tensorflow.compat.v1 as tf

from tests.building import batch_norm, control_flow, inference_result, old_dropout, trained_session, weight

BLOCK = {
    "layer": ["conv", "depthwise", "atrous", "transposed"],
    "norm": [None, "flag", "baked"],
    "fused": [False, True],
    "in_place": [False, True],
    "dropout": [None, "fixed", "keep", "rate", "flag"],
    "residual": [False, True],
}
GRAPH = {
    "pipeline": ["placeholder", "queue", "iterator", "py_func"],
    "batch": [1, 3, 6],
    "inverted": [False, True],
    "resource": [False, True],
    "control_flow": [1, 2],
    "flag_default": [None, False, True],
    "named_output": [False, True],
}
# A graph has each of these with the same chance, so three in four have at least one.
TRAPS = {
    "option": ["batch norm", "block", "block behind a constant", "block that is off"],
    "test_branch": ["flips", "clip", "augmentation"],
    "unscaled_dropout": ["fixed", "fed", "flag"],
    "before_loss": ["negated", "squared", "power", "temperature", "crop", "residual"],
    "first_axis": ["time", "points"],
}
TRAP_CHANCE = 0.25
KEEP = 0.75
STEPS = 5
SHAPE = (6, 6, 3)


def draw(seed):
    generator = random.Random(seed)

    def choose(table):
        return {name: generator.choice(values) for name, values in table.items()}

    recipe = choose(GRAPH) | {"blocks": [choose(BLOCK) for _ in range(generator.randint(1, 3))]}
    recipe |= {name: kind if generator.random() < TRAP_CHANCE else None for name, kind in choose(TRAPS).items()}
    return recipe | {"batch": STEPS} if recipe["first_axis"] else recipe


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


def blocks(x, recipe, batch, flag):
    for at, block in enumerate(recipe["blocks"]):
        y = layer(x, f"w{at}", block["layer"], batch)
        if block["norm"]:
            training = flag is not None and (flag if block["norm"] == "flag" else True)
            y = batch_norm(y, f"bn{at}", training, block["fused"], block["in_place"])
        y = tf.tanh(y)
        if block["dropout"] and flag is not None:
            y = dropout(y, block["dropout"], flag)
        x = x + y if block["residual"] else y
        # A dropout whose rate has no declared rank loses the shape.
        x.set_shape((batch, *SHAPE))
    return x


def option(x, kind, flag):
    """A part of the architecture, which is the same in training and after it."""
    is_on = kind != "block that is off"

    def part():
        if kind == "batch norm":
            return batch_norm(x, "optional", False if flag is None else flag)
        y = tf.tanh(layer(x, "optional", "conv", None))
        return x + (y if flag is None else dropout(y, "flag", flag))

    if flag is None:
        return part() if is_on else x
    switch = tf.constant(True) if kind == "block behind a constant" else tf.placeholder_with_default(is_on, [])
    return tf.cond(switch, part, lambda: x)


def at_test_time(x, kind, flag):
    training, testing = {
        "flips": (lambda: x, lambda: tf.reduce_mean(tf.stack([x, tf.reverse(x, [2])]), 0)),
        "clip": (lambda: tf.tanh(x), lambda: tf.clip_by_value(x, -0.5, 0.5)),
        "augmentation": (lambda: x * tf.random_uniform([], 0.5, 1.0), lambda: x),
    }[kind]
    return testing() if flag is None else tf.cond(flag, training, testing)


def unscaled_dropout(x, kind, flag):
    def masked():
        keep = tf.placeholder(tf.float32, []) if kind == "fed" else KEEP
        return x * tf.floor(keep + tf.random_uniform(tf.shape(x)))

    if flag is None:
        return x * KEEP
    return tf.cond(flag, masked, lambda: x * KEEP) if kind == "flag" else masked()


def network(x, recipe, batch, flag=None):
    """The model's output, and the tensor that the loss reads. Without a flag, the inference graph."""
    y = blocks(x, recipe, batch, flag)
    for name, trap in (("option", option), ("test_branch", at_test_time), ("unscaled_dropout", unscaled_dropout)):
        y = trap(y, recipe[name], flag) if recipe[name] else y
    y = tf.reshape(y, [batch, -1]) @ (weight("head", 108, 4) * 0.2)
    if recipe["first_axis"]:
        y = tf.cumsum(y) if recipe["first_axis"] == "time" else y + tf.reduce_max(y, 0)
    kind = recipe["before_loss"]
    output = {
        "negated": lambda: -tf.reduce_sum(tf.square(y[:, None] - weight("centres", 4, 4)), 2),
        "squared": lambda: tf.square(y),
        "power": lambda: tf.sigmoid(y) ** 2.2,
        "residual": lambda: tf.reshape(x, [batch, -1])[:, :4] - y,
    }.get(kind, lambda: y)()
    output = tf.identity(output, "output") if recipe["named_output"] else output
    read = {"temperature": lambda: output / 4, "crop": lambda: output[:, 1:3], "residual": lambda: y}
    return output, read.get(kind, lambda: output)()


def loss(read, labels, kind):
    if kind in (None, "negated", "temperature"):
        return tf.losses.softmax_cross_entropy(labels, read)
    return tf.reduce_mean(tf.square(read - labels[:, : read.shape[1]]))


def pipeline(kind, batch):
    shapes = [(batch, *SHAPE), (batch, 4)]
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


def save(recipe, prefix):
    """The checkpoint, and the names of the input and the output."""
    resource = recipe["resource"] or recipe["control_flow"] == 2
    with control_flow(recipe["control_flow"]), trained_session(resource) as finish:
        x, labels = pipeline(recipe["pipeline"], recipe["batch"])
        default = recipe["flag_default"]
        flag = tf.placeholder(tf.bool, []) if default is None else tf.placeholder_with_default(default, [])
        output, read = network(x, recipe, recipe["batch"], tf.logical_not(flag) if recipe["inverted"] else flag)
        tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss(read, labels, recipe["before_loss"]))
        # A block that was off in training had no gradient, so its momentum is still 0.
        idle = tf.global_variables("optional/Momentum") if recipe["option"] == "block that is off" else ()
        return tf.train.Saver().save(finish(untouched=idle), str(prefix)), x.name, output.name


def meant(recipe, sample):
    return inference_result(lambda x: network(x, recipe, len(sample))[0], sample)
