"""Training graphs of tasks in which what meets the label is not what users want, each with its inference function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow.compat.v1 as tf

from tests.building import weight
from tests.graph.discovery.training_graphs import (
    accuracy,
    classes,
    conv,
    dense,
    distances,
    entropy,
    fed,
    filters,
    fixed_features,
    image,
    mse,
    net,
)


@dataclass(frozen=True)
class Task:
    """`train` builds the graph with its optimisers. `meant` is what its author would build for inference."""

    train: Callable
    meant: Callable
    asks: bool = False


def variables_of(scope):
    return [variable for variable in tf.trainable_variables() if variable.name.startswith(scope)]


def minimize(loss, scope=""):
    tf.train.AdamOptimizer().minimize(tf.reduce_mean(loss), var_list=variables_of(scope))


def policy(state, name="pi"):
    return 2 * tf.tanh(net(state, name, 2))


def joined_critic(state, action, name="q"):
    return net(tf.concat([state, action], 1), name, 1)


def late_critic(state, action, name="q"):
    hidden = tf.nn.relu(dense(state, f"{name}_state"))
    return dense(tf.nn.relu(dense(hidden, f"{name}_hidden") + dense(action, f"{name}_action")), f"{name}_value", 1)


def scaling_critic(state, action, name="q"):
    return joined_critic(state, action / 2, name)


def critic_on_the_actor(critic):
    state = fed("x", 4)
    value = critic(state, policy(state))
    minimize(mse(value, fed("returns", 1)), "q")
    minimize(-value, "pi")


def critic_on_fed_actions(critic):
    state = fed("x", 4)
    minimize(mse(critic(state, fed("action", 2)), fed("returns", 1)), "q")
    minimize(-critic(state, policy(state)), "pi")


def target_networks(critic):
    state, following = fed("x", 4), fed("following", 4)
    value = critic(state, policy(state))
    later = critic(following, policy(following, "target_pi"), "target_q")
    minimize(mse(value, fed("reward", 1) + 0.9 * later), "q")
    minimize(-value, "pi")


def chained_gradients(critic):
    state = fed("x", 4)
    action = policy(state)
    value = critic(state, action)
    minimize(mse(value, fed("returns", 1)), "q")
    gradients = tf.gradients(action, variables_of("pi"), -tf.gradients(value, action)[0])
    tf.train.AdamOptimizer().apply_gradients(zip(gradients, variables_of("pi"), strict=True))


def fed_gradients(critic):
    action, taken = policy(fed("x", 4)), fed("action", 2)
    value = critic(fed("state", 4), taken)
    minimize(mse(value, fed("returns", 1)), "q")
    tf.gradients(value, taken)
    gradients = tf.gradients(action, variables_of("pi"), -fed("slope", 2))
    tf.train.AdamOptimizer().apply_gradients(zip(gradients, variables_of("pi"), strict=True))


ACTORS = {
    f"{train.__name__}, {critic.__name__}": Task(partial(train, critic), policy, asks=True)
    for train in (critic_on_the_actor, critic_on_fed_actions, target_networks, chained_gradients, fed_gradients)
    for critic in (joined_critic, late_critic)
}


def coarse_logits(x):
    return filters(tf.nn.avg_pool2d(x, 2, 2, "VALID"))


def class_map(logits):
    return tf.argmax(tf.image.resize_bilinear(logits, [12, 12]), 3)


def segmenter(read):
    logits, labels = coarse_logits(image("x")), fed("labels", 12, 12, dtype=tf.int64)
    minimize(tf.losses.sparse_softmax_cross_entropy(labels[:, ::2, ::2], logits))
    read(class_map(logits), labels)


def valid_pixels_only(found, labels):
    valid = tf.where(tf.reshape(labels, [-1]) < 3)
    tf.metrics.mean_iou(*(tf.gather(tf.reshape(one, [-1]), valid) for one in (labels, found)), 3)


READERS = {
    "nothing": lambda found, labels: None,
    "mean_iou": lambda found, labels: tf.metrics.mean_iou(labels, found, 3),
    "mean_iou of valid pixels": valid_pixels_only,
    "confusion matrix": lambda found, labels: tf.confusion_matrix(*(tf.reshape(one, [-1]) for one in (labels, found))),
    "accuracy": lambda found, labels: tf.reduce_mean(tf.cast(tf.equal(found, labels), tf.float32)),
    "picture": lambda found, labels: tf.summary.image("map", tf.cast(found[..., None] * 80, tf.uint8)),
    "histogram": lambda found, labels: tf.summary.histogram("classes", found),
    "py_func": lambda found, labels: tf.py_func(np.copy, [found], tf.int64),
    "py_func with labels": lambda found, labels: tf.py_func(np.add, [found, labels], tf.int64),
    "painted": lambda found, labels: tf.summary.image("map", tf.py_func(np.uint8, [found], tf.uint8)),
}
CLASS_MAPS = {
    f"class map read by {name}": Task(partial(segmenter, read), lambda x: class_map(coarse_logits(x)))
    for name, read in READERS.items()
}


def capsules(x):
    return tf.reshape(net(x, size=8), [-1, 4, 2])


def lengths(of):
    return tf.sqrt(tf.reduce_sum(tf.square(of), 2) + 1e-9)


def capsule_network(draw_labels):
    x, labels = fed("x", 4), draw_labels()
    found = capsules(x)
    length = lengths(found)
    margin = labels * tf.square(tf.maximum(0.0, 0.9 - length)) + (1 - labels) * tf.square(tf.maximum(0.0, length - 0.1))
    decoded = tf.sigmoid(net(tf.reshape(found * labels[:, :, None], [-1, 8]), "decoder"))
    minimize(tf.reduce_mean(margin) + 0.1 * mse(decoded, x))


def conditional_decoder(condition):
    x, labels = fed("x", 4), fed("labels", dtype=tf.int32)
    hidden = tf.tanh(dense(x, "net1"))
    loss = tf.losses.sparse_softmax_cross_entropy(labels, dense(hidden, "net2"))
    minimize(loss + mse(net(tf.concat([hidden, condition(labels)], 1), "decoder"), x))


def decoder_of_logits():
    x, labels = fed("x", 4), fed("labels", 4)
    logits = net(x)
    minimize(entropy(logits, labels) + mse(net(logits * labels, "decoder"), x))


LABEL_READERS = {
    name: Task(train, meant, asks=True)
    for name, train, meant in (
        ("capsules", partial(capsule_network, lambda: fed("labels", 4)), lambda x: lengths(capsules(x))),
        (
            "capsules with class numbers",
            partial(capsule_network, lambda: tf.one_hot(fed("labels", dtype=tf.int32), 4)),
            lambda x: lengths(capsules(x)),
        ),
        ("conditional decoder", partial(conditional_decoder, lambda labels: tf.one_hot(labels, 4)), net),
        ("embedded condition", partial(conditional_decoder, lambda ids: tf.gather(weight("table", 4, 2), ids)), net),
        ("decoder of logits", decoder_of_logits, net),
    )
}

PROTOTYPE_LOSSES = {
    "likelihood": lambda far, t: tf.reduce_sum(t * far, 1) + tf.reduce_logsumexp(-far, 1),
    "log softmax": lambda far, t: -t * tf.nn.log_softmax(-far),
    "hinge": lambda far, t: t * far + (1 - t) * tf.nn.relu(1 - far),
    "nearest other": lambda far, t: tf.nn.relu(1 + tf.reduce_sum(t * far, 1) - tf.reduce_min(far + 1e6 * t, 1)),
}
PROTOTYPE_READERS = {
    "nothing": lambda found, labels: None,
    "accuracy": lambda found, labels: tf.reduce_mean(tf.cast(tf.equal(found, classes(labels)), tf.float32)),
    "streaming accuracy": lambda found, labels: tf.metrics.accuracy(classes(labels), found),
}


def prototypes(loss, read):
    far, labels = distances(fed("x", 4)), fed("labels", 4)
    minimize(loss(far, labels))
    read(tf.argmin(far, 1), labels)


PROTOTYPES = {
    f"prototypes, {loss}, read by {read}": Task(
        partial(prototypes, PROTOTYPE_LOSSES[loss], PROTOTYPE_READERS[read]), lambda x: tf.argmin(distances(x), 1)
    )
    for loss in PROTOTYPE_LOSSES
    for read in PROTOTYPE_READERS
}

RETOUCHES = {
    "sum": lambda x: x + 0.1 * filters(x),
    "clipped sum": lambda x: tf.clip_by_value(x + 0.1 * tf.tanh(filters(x)), 0, 1),
    "gain": lambda x: x * tf.sigmoid(filters(x)),
}
JUDGED_LOSSES = {
    "classifier": lambda y: entropy(dense(tf.reduce_mean(conv(y, "judge1"), [1, 2]), "judge2")),
    "features": lambda y: mse(fixed_features(y), fixed_features(image("target"))),
    "score": lambda y: -tf.reduce_mean(fixed_features(y)),
}


def judged(retouch, loss):
    minimize(loss(retouch(image("x"))), "conv")


JUDGED = {
    f"{retouch} before a fixed {loss}": Task(
        partial(judged, RETOUCHES[retouch], JUDGED_LOSSES[loss]), RETOUCHES[retouch], asks=loss == "score"
    )
    for retouch in RETOUCHES
    for loss in JUDGED_LOSSES
}


def slope(of, x):
    return tf.gradients(of, x)[0]


def solution(x):
    return net(x, size=1)


def solution_with_plain_bias(x):
    return tf.tanh(dense(x, "net1")) @ weight("w", 4, 1) + weight("b", 1)


def constrained_solution(x):
    return 1 + x[:, :1] * solution(x)


EQUATIONS = {
    "growth": lambda u, x: slope(u, x) - u,
    "source": lambda u, x: slope(u, x) - tf.cos(x),
    "poisson": lambda u, x: slope(slope(u, x), x) + tf.sin(x),
    "burgers": lambda u, x: u * slope(u, x) - 0.01 * slope(slope(u, x), x),
}


def physics(network, equation):
    x = fed("x", 4)
    minimize(tf.square(equation(network(x), x)))


def physics_with_a_boundary(equation):
    x = fed("x", 4)
    minimize(tf.square(equation(solution(x), x)) + mse(solution(fed("edge", 4)), fed("values", 1)))


PHYSICS = {
    f"{name}, {network.__name__}": Task(partial(physics, network, equation), network, asks=True)
    for name, equation in EQUATIONS.items()
    for network in (solution, solution_with_plain_bias, constrained_solution)
} | {
    f"{name} with a boundary": Task(partial(physics_with_a_boundary, equation), solution)
    for name, equation in EQUATIONS.items()
}

SPLITS = {
    "split": lambda batch: tf.split(batch, 2),
    "split by sizes": lambda batch: tf.split(batch, [4, 4]),
    "sliced": lambda batch: [batch[:4], batch[4:]],
    "sliced by hand": lambda batch: [tf.slice(batch, [start, 0], [4, -1]) for start in (0, 4)],
    "halved": lambda batch: [batch[: tf.shape(batch)[0] // 2], batch[tf.shape(batch)[0] // 2 :]],
}


def plain_tower(x):
    return net(2 * x - 1)


def on_devices(split, rows, finish):
    x, labels = (tf.placeholder(tf.float32, [rows, 4], name) for name in ("x", "labels"))
    minimize(finish([net(part) for part in split(2 * x - 1)], labels, split))


def own_losses(logits, labels, split):
    return sum(map(entropy, logits, split(labels)))


def joined_for_a_metric(logits, labels, split):
    accuracy(tf.concat(logits, 0), labels)
    return own_losses(logits, labels, split)


def joined_for_the_loss(logits, labels, split):
    return entropy(tf.concat(logits, 0), labels)


def joined_softmax(logits, labels, split):
    tf.nn.softmax(tf.concat(logits, 0))
    return own_losses(logits, labels, split)


def last_softmax(logits, labels, split):
    tf.nn.softmax(logits[-1])
    return own_losses(logits, labels, split)


def squashed_after_the_join(logits, labels, split):
    return mse(tf.tanh(tf.concat(logits, 0)), labels)


def softmax_tower(x):
    return tf.nn.softmax(plain_tower(x))


def towers_of_a_fixed_size():
    x, labels = (tf.placeholder(tf.float32, [8, 4], name) for name in ("x", "labels"))
    logits = [net(tf.reshape(tf.reshape(part, [4, 2, 2]) * 2 - 1, [4, -1])) for part in tf.split(x, 2)]
    minimize(own_losses(logits, labels, SPLITS["split"]))


def reshaped_after_the_join():
    x, labels = (tf.placeholder(tf.float32, [8, 4], name) for name in ("x", "labels"))
    joined = tf.concat([plain_tower(part) for part in tf.split(x, 2)], 0)
    minimize(mse(tf.reduce_max(tf.reshape(joined, [8, 2, 2]), 2), labels[:, :2]))


def pooled_tower(x):
    return tf.reduce_max(tf.reshape(plain_tower(x), [-1, 2, 2]), 2)


FINISHES = {
    own_losses: plain_tower,
    joined_for_a_metric: plain_tower,
    joined_for_the_loss: plain_tower,
    joined_softmax: softmax_tower,
    last_softmax: softmax_tower,
    squashed_after_the_join: lambda x: tf.tanh(plain_tower(x)),
}
DEVICES = {
    f"{name}, {rows} rows, {finish.__name__}": Task(partial(on_devices, split, rows, finish), meant)
    for name, split in SPLITS.items()
    for rows in (None, 8)
    for finish, meant in FINISHES.items()
    if name == "split" or finish in (own_losses, joined_for_the_loss)
} | {
    "towers of a fixed size": Task(towers_of_a_fixed_size, plain_tower),
    "towers reshaped after the join": Task(reshaped_after_the_join, pooled_tower),
}

TASKS = ACTORS | CLASS_MAPS | LABEL_READERS | PROTOTYPES | JUDGED | PHYSICS | DEVICES
