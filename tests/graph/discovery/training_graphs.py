"""Small training graphs, each of which returns its loss and then the tensors that an export must have."""

import tensorflow.compat.v1 as tf

from tests.building import batch_norm, const, old_dropout, weight

xent = tf.nn.softmax_cross_entropy_with_logits_v2


def fed(name, *shape, dtype=tf.float32):
    return tf.placeholder(dtype, [None, *shape], name)


def dense(x, name, size=4):
    with tf.variable_scope(name, reuse=tf.AUTO_REUSE):
        return tf.nn.bias_add(x @ weight("w", x.shape[-1], size), weight("b", size))


def net(x, name="net", size=4, between=lambda hidden: hidden):
    return dense(between(tf.tanh(dense(x, f"{name}1"))), f"{name}2", size)


def conv(x, name):
    with tf.variable_scope(name, reuse=tf.AUTO_REUSE):
        return tf.nn.bias_add(tf.nn.conv2d(x, weight("w", 3, 3, x.shape[-1], 3), 1, "SAME"), weight("b", 3))


def filters(x):
    return conv(tf.tanh(conv(x, "conv1")), "conv2")


def image(name):
    return fed(name, 12, 12, 3)


def mse(one, other):
    return tf.reduce_mean(tf.square(one - other))


def entropy(logits, labels=None):
    return tf.reduce_mean(xent(fed("labels", 4) if labels is None else labels, logits))


def accuracy(scores, labels):
    return tf.reduce_mean(tf.cast(tf.equal(tf.argmax(scores, 1), tf.argmax(labels, 1)), tf.float32))


def keep_half(hidden):
    return hidden * tf.floor(0.5 + tf.random_uniform(tf.shape(hidden)))


def huber(error):
    return tf.where(tf.abs(error) < 1, 0.5 * tf.square(error), tf.abs(error) - 0.5)


def keras_entropy(p, labels):
    return -labels * tf.log(tf.clip_by_value(p / tf.reduce_sum(p, -1, keepdims=True), 1e-7, 1 - 1e-7))


def stable_log_softmax(z):
    shifted = z - tf.reduce_max(z, 1, keepdims=True)
    return shifted - tf.log(tf.reduce_sum(tf.exp(shifted), 1, keepdims=True))


def classes(labels):
    return tf.argmax(labels, 1)


# From a prediction and its labels to a loss whose only output is that prediction.
PLAIN_LOSSES = {
    "cross entropy": lambda y, t: xent(t, y),
    "sparse": lambda y, t: tf.losses.sparse_softmax_cross_entropy(classes(t), y),
    "smoothed": lambda y, t: tf.losses.softmax_cross_entropy(t, y, label_smoothing=0.1),
    "sigmoid": lambda y, t: tf.nn.sigmoid_cross_entropy_with_logits(labels=t, logits=y),
    "weighted": lambda y, t: tf.nn.weighted_cross_entropy_with_logits(t, y, 2.0),
    "log softmax": lambda y, t: -(0.9 * t + 0.025) * tf.nn.log_softmax(y),
    "logsumexp": lambda y, t: -t * (y - tf.reduce_logsumexp(y, 1, keepdims=True)),
    "logsumexp apart": lambda y, t: tf.reduce_logsumexp(y, 1) - tf.reduce_sum(t * y, 1),
    "stable": lambda y, t: -t * stable_log_softmax(y),
    "gathered": lambda y, t: -tf.gather(tf.nn.log_softmax(y), classes(t), batch_dims=1),
    "softplus": lambda y, t: t * tf.nn.softplus(-y) + (1 - t) * tf.nn.softplus(y),
    "l1": lambda y, t: tf.abs(y - t),
    "l2": lambda y, t: tf.nn.l2_loss(t - y),
    "squared": lambda y, t: tf.losses.mean_squared_error(t, y),
    "added": lambda y, t: tf.square(y + -t),
    "charbonnier": lambda y, t: tf.sqrt(tf.square(y - t) + 1e-6),
    "huber": lambda y, t: tf.losses.huber_loss(t, y),
    "huber by hand": lambda y, t: huber(y - t),
    "pinball": lambda y, t: tf.maximum(0.9 * (t - y), -0.1 * (t - y)),
    "hinge": lambda y, t: tf.losses.hinge_loss(t, y),
    "sample weights": lambda y, t: tf.square(y - t) * fed("weights", 1),
    "weighted entropy": lambda y, t: xent(t, y) * fed("weights"),
    "binary": lambda y, t: -t * tf.log(y + 1e-7) - (1 - t) * tf.log(1 - y + 1e-7),
    "log loss": lambda y, t: tf.losses.log_loss(t, y),
    "keras": keras_entropy,
    "poisson": lambda y, t: y - t * tf.log(y + 1e-7),
    "logarithmic": lambda y, t: tf.square(tf.log(y + 1e-3) - tf.log(t + 1e-3)),
    "kl": lambda y, t: t * (tf.log(t) - tf.log(y)),
    "masked": lambda y, t: mse(*(one * mask for mask in [fed("mask", 4)] for one in (y, t))),
    "boolean mask": lambda y, t: mse(*(tf.boolean_mask(one, m) for m in [fed("m", dtype=tf.bool)] for one in (y, t))),
    "gathered rows": lambda y, t: xent(*(tf.gather(one, at) for at in [fed("at", dtype=tf.int32)] for one in (t, y))),
    "flattened": lambda y, t: mse(tf.reshape(y, [-1]), tf.reshape(t, [-1])),
    "columns": lambda y, t: mse(y[:, :2], t[:, :2]) + tf.abs(y[:, 2:] - t[:, 2:]),
    "action": lambda y, t: mse(tf.reduce_sum(y * tf.one_hot(fed("action", dtype=tf.int32), 4), 1), t[:, 0]),
    "fed temperature": lambda y, t: xent(t, y / tf.placeholder(tf.float32, [], "temperature")),
}


def fixed_features(x):
    with tf.variable_scope("vgg", reuse=tf.AUTO_REUSE):
        return tf.nn.relu(tf.nn.conv2d(x * 255 - 120, weight("w", 3, 3, 3, 2, trainable=False), 1, "SAME"))


def flat(x):
    return tf.reshape(x, [-1, 432])


IMAGE_LOSSES = {
    "crop": lambda y, t: mse(y[:, 2:-2, 2:-2], t[:, 2:-2, 2:-2]),
    "slice": lambda y, t: mse(*(tf.slice(one, [0, 1, 1, 0], [-1, 8, 8, -1]) for one in (y, t))),
    "flatten": lambda y, t: mse(flat(y), flat(t)),
    "pixels": lambda y, t: xent(tf.reshape(t, [-1, 3]), tf.reshape(y, [-1, 3])),
    "fixed mask": lambda y, t: mse(y * const(12, 12, 1), t * const(12, 12, 1)),
    "pooled": lambda y, t: mse(y, t) + mse(*(tf.nn.avg_pool2d(one, 2, 2, "VALID") for one in (y, t))),
    "edges": lambda y, t: mse(y, t) + mse(*(one[:, 1:] - one[:, :-1] for one in (y, t))),
    "smooth": lambda y, t: mse(y, t) + tf.image.total_variation(y),
    "perceptual": lambda y, t: mse(fixed_features(y), fixed_features(t)),
    "ssim": lambda y, t: 1 - tf.image.ssim(y, t, 1.0),
}

ENDINGS = {
    "square": tf.square,
    "power": lambda y: tf.pow(tf.sigmoid(y), 2.2),
    "size": tf.abs,
    "root": lambda y: tf.sqrt(tf.nn.softplus(y)),
    "exponential": tf.exp,
    "sign": tf.negative,
    "scale": lambda y: y * 10 + 3,
    "clip": lambda y: tf.clip_by_value(y, 0, 1),
    "unit": lambda y: tf.nn.l2_normalize(y, 1),
    "sigmoid": tf.sigmoid,
}


def distances(x):
    return tf.reduce_sum(tf.square(net(x)[:, None] - weight("prototypes", 4, 4)), -1)


def negative_distance(name):
    logits = name(-distances(fed("x", 4)))
    return entropy(logits), logits


def negative_distance_by_hand(name):
    logits = name(distances(fed("x", 4)) * -1)
    return -fed("labels", 4) * tf.nn.log_softmax(logits), logits


def temperature(name):
    logits = name(net(fed("x", 4)))
    return entropy(logits / 4), logits


def temperature_by_hand(name):
    logits = name(net(fed("x", 4)))
    return -fed("labels", 4) * tf.log(tf.nn.softmax(logits * 0.25) + 1e-8), logits


def scaled_cosine(name):
    logits = name(16 * (tf.nn.l2_normalize(net(fed("x", 4)), 1) @ weight("classes", 4, 4)))
    return entropy(logits), logits


def softmax_by_hand(name):
    powers = tf.exp(net(fed("x", 4)))
    probabilities = name(powers / tf.reduce_sum(powers, 1, keepdims=True))
    return -fed("labels", 4) * tf.log(probabilities), probabilities


def log_probabilities(name):
    scores = tf.nn.log_softmax(net(fed("x", 4)), name="log_probs")
    return -fed("labels", 4) * scores, scores


def gamma_on_both_sides(name):
    y = name(tf.sigmoid(net(fed("x", 4))))
    return mse(y**0.45, fed("labels", 4) ** 0.45), y


def logarithmic_labels(name):
    y = name(tf.nn.softplus(net(fed("x", 4))))
    return mse(tf.log(y), fed("labels", 4)), y


def cropped_to_the_label(name):
    y = name(filters(image("x")))
    return mse(y[:, 2:-2, 2:-2], fed("labels", 8, 8, 3)), y


def flattened_to_the_label(name):
    y = name(filters(image("x")))
    return mse(flat(y), fed("labels", 432)), y


def unread_softmax(name):
    logits = net(fed("x", 4))
    return entropy(logits), logits, name(tf.nn.softmax(logits))


def unread_units(name):
    y = net(fed("x", 4))
    return mse(y, (fed("labels", 4) - 3) / 10), name(y * 10 + 3)


def residual(read):
    def build(name):
        x, clean = image("x"), image("clean")
        noise = filters(x)
        denoised = name(x - noise)
        extra = read(denoised, clean)
        return mse(noise, x - clean) + (0 if extra is None else extra), denoised

    return build


def shown(denoised, clean):
    tf.summary.image("both", tf.cast(tf.concat([denoised, clean], 2) * 255, tf.uint8))


def measured(denoised, clean):
    tf.summary.scalar("psnr", tf.reduce_mean(tf.image.psnr(denoised, clean, 1.0)))


def noise_made_in_the_graph(name):
    x = image("x")
    noise = tf.random_normal(tf.shape(x))
    found = name(filters(x + noise))
    return mse(found, noise), found


def distilled(loss, fixed=True):
    def build(name):
        x, labels = fed("x", 4), fed("labels", 4)
        teacher, student = net(x, "teacher"), name(net(x, "student"))
        accuracy(teacher, labels)
        if fixed:
            return loss(student, tf.stop_gradient(teacher), labels), student
        return loss(student, tf.stop_gradient(teacher), labels) + entropy(teacher, labels), student

    return build


def soft_targets(student, teacher, labels):
    return entropy(student / 4, tf.nn.softmax(teacher / 4))


def divergence(student, teacher, labels):
    return tf.reduce_sum(tf.nn.softmax(teacher / 4) * (tf.nn.log_softmax(teacher / 4) - tf.nn.log_softmax(student / 4)))


def towers(training, testing=lambda hidden: hidden, own_input=False, with_metric=False):
    def build(name):
        x, labels = fed("x", 4), fed("labels", 4)
        loss = entropy(net(fed("batch", 4) if own_input else x, between=training), labels)
        logits = name(net(x, between=testing))
        if with_metric:
            accuracy(logits, labels), entropy(logits, labels)
        return loss, logits

    return build


def normed(training):
    def apply(hidden):
        with tf.variable_scope("", reuse=tf.AUTO_REUSE):
            return batch_norm(hidden, "norm", training, fused=False)

    return apply


def towers_with_an_auxiliary_head(name):
    labels = fed("labels", 4)
    hidden = old_dropout(tf.tanh(dense(fed("batch", 4), "net1")), 0.5)
    loss = entropy(dense(hidden, "net2"), labels) + entropy(dense(hidden, "auxiliary"), labels)
    return loss, name(net(fed("x", 4)))


def auxiliary_head(name):
    labels, hidden = fed("labels", 4), tf.tanh(dense(fed("x", 4), "trunk"))
    logits, auxiliary = name(net(hidden)), dense(hidden, "auxiliary")
    return entropy(logits, labels) + 0.3 * entropy(auxiliary, labels), logits, auxiliary


def mean_and_variance(name):
    hidden = tf.tanh(dense(fed("x", 4), "trunk"))
    mean, log_variance = name(dense(hidden, "mean")), dense(hidden, "variance")
    return tf.square(fed("labels", 4) - mean) * tf.exp(-log_variance) + log_variance, mean, log_variance


def autoencoder(loss):
    def build(name):
        x = fed("x", 4)
        y = name(tf.sigmoid(net(x)))
        return loss(y, x), y

    return build


def pix2pix(name):
    x, target = image("x"), image("target")
    fake = name(tf.tanh(filters(x)))
    fake_score, real_score = (conv(tf.concat([x, one], 3), "critic") for one in (fake, target))
    tf.summary.histogram("real", tf.sigmoid(real_score))
    return tf.reduce_mean(tf.abs(fake - target)) + tf.reduce_mean(fake_score) - tf.reduce_mean(real_score), fake


def triplets(name):
    anchor = name(tf.nn.l2_normalize(net(fed("x", 4)), 1))
    near, far = (tf.nn.l2_normalize(net(fed(one, 4)), 1) for one in ("near", "far"))
    gaps = [tf.reduce_sum(tf.square(anchor - other), 1) for other in (near, far)]
    return tf.nn.relu(gaps[0] - gaps[1] + 0.2), anchor


def frozen_last_layer(name):
    y = name(tf.tanh(dense(fed("x", 4), "adapter")) @ weight("fixed", 4, 4, trainable=False))
    return entropy(y), y


def sampled_softmax(name):
    hidden, table, bias = net(fed("x", 4)), weight("table", 9, 4), weight("bias", 9)
    logits = name(tf.matmul(hidden, table, transpose_b=True) + bias)
    return tf.nn.sampled_softmax_loss(table, bias, fed("labels", 1, dtype=tf.int64), hidden, 3, 9), logits


def angular_margin(name):
    labels, embedding = fed("labels", 4), name(tf.nn.l2_normalize(net(fed("x", 4)), 1))
    cosine = embedding @ tf.nn.l2_normalize(weight("classes", 4, 4), 0)
    return entropy(30 * (cosine - 0.35 * labels), labels), embedding, cosine


def sampled_class(name):
    logits = name(net(fed("x", 4)))
    tf.multinomial(logits / 0.7, 1)
    return entropy(logits), logits


def negative_distance_and_labels(name):
    logits = name(-distances(fed("x", 4)))
    return -fed("labels", 4) * tf.log(tf.nn.softmax(logits) + 1e-8), logits


def touched_by_the_loss(touch):
    def build(name):
        y = name(tf.sigmoid(net(fed("x", 4))))
        return mse(touch(y), fed("labels", 4)), y

    return build


def two_names(name):
    y = tf.sigmoid(net(fed("x", 4)), "picture")
    return mse(tf.pow(y, 2.2, "linear"), fed("labels", 4)), y


def half_precision(name):
    logits = name(tf.cast(tf.cast(fed("x", 4), tf.float16) @ tf.cast(weight("w", 4, 4), tf.float16), tf.float32))
    return entropy(logits), logits


def streaming_metrics(name):
    logits, labels = name(net(fed("x", 4))), fed("labels", 4)
    tf.metrics.auc(labels, tf.sigmoid(logits))
    tf.metrics.mean_iou(classes(labels), classes(logits), 4)
    return entropy(logits, labels), logits


def units_in_a_histogram(name):
    y = net(fed("x", 4))
    in_units = name(y * 3 + 1)
    tf.summary.histogram("units", in_units)
    return mse(y, fed("labels", 4)), in_units


def split_over_devices(name):
    x = fed("x", 4)
    return sum(entropy(net(part)) for part in tf.split(x, 2)), name(net(x))


def towers_that_part_at_the_end(name):
    y = net(fed("x", 4))
    return entropy(keep_half(y)), name(y * 0.5)


def fixed_judge(name):
    y = name(tf.tanh(filters(image("x"))))
    return mse(fixed_features(y), fed("labels", 12, 12, 2)), y


def loss_in_a_function(name):
    y = name(net(fed("x", 4)))
    return tf.function(lambda one, other: tf.square(one[:, 1:] - other[:, 1:]))(y, fed("labels", 4)), y


def named_code(name):
    x = fed("x", 4)
    code = tf.tanh(net(x, "encoder"), "latent")
    y = name(net(code, "decoder"))
    return mse(y, x), y, code


# Each with the number of outputs that it may have besides.
SETTLED = {
    "negative distance": (negative_distance, 0),
    "negative distance by hand": (negative_distance_by_hand, 0),
    "negative distance and labels": (negative_distance_and_labels, 1),
    "scaled by the loss": (touched_by_the_loss(lambda y: y * 255), 1),
    "clipped by the loss": (touched_by_the_loss(lambda y: tf.clip_by_value(y, 0.1, 0.9)), 1),
    "two names": (two_names, 1),
    "half precision": (half_precision, 0),
    "streaming metrics": (streaming_metrics, 0),
    "units in a histogram": (units_in_a_histogram, 1),
    "split over devices": (split_over_devices, 0),
    "towers that part at the end": (towers_that_part_at_the_end, 1),
    "fixed judge": (fixed_judge, 1),
    "loss in a function": (loss_in_a_function, 0),
    "named code": (named_code, 0),
    "temperature": (temperature, 1),
    "temperature by hand": (temperature_by_hand, 2),
    "scaled cosine": (scaled_cosine, 1),
    "softmax by hand": (softmax_by_hand, 1),
    "log probabilities": (log_probabilities, 1),
    "gamma on both sides": (gamma_on_both_sides, 1),
    "logarithmic labels": (logarithmic_labels, 1),
    "cropped to the label": (cropped_to_the_label, 1),
    "flattened to the label": (flattened_to_the_label, 1),
    "unread softmax": (unread_softmax, 0),
    "unread units": (unread_units, 1),
    "unread residual": (residual(lambda denoised, clean: None), 1),
    "shown residual": (residual(shown), 1),
    "measured residual": (residual(measured), 1),
    "smoothed residual": (residual(lambda denoised, clean: tf.reduce_mean(tf.image.total_variation(denoised))), 1),
    "noise made in the graph": (noise_made_in_the_graph, 0),
    "fixed teacher": (distilled(lambda student, teacher, labels: mse(student, teacher)), 0),
    "fixed teacher, soft targets": (distilled(soft_targets), 0),
    "fixed teacher, divergence": (distilled(divergence), 1),
    "fixed teacher and labels": (distilled(lambda s, t, labels: soft_targets(s, t, labels) + entropy(s, labels)), 0),
    "towers": (towers(keep_half, lambda hidden: hidden * 0.5), 0),
    "towers with own inputs": (towers(keep_half, own_input=True), 0),
    "towers with a validation loss": (towers(keep_half, own_input=True, with_metric=True), 0),
    "towers with batch norm": (towers(normed(True), normed(False), with_metric=True), 0),
    "equal towers": (towers(lambda hidden: hidden, own_input=True), 0),
    "towers with an auxiliary head": (towers_with_an_auxiliary_head, 0),
    "auxiliary head": (auxiliary_head, 0),
    "mean and variance": (mean_and_variance, 0),
    "autoencoder": (autoencoder(mse), 0),
    "binary autoencoder": (autoencoder(PLAIN_LOSSES["binary"]), 1),
    "pix2pix": (pix2pix, 0),
    "triplets": (triplets, 0),
    "frozen last layer": (frozen_last_layer, 1),
    "sampled softmax": (sampled_softmax, 1),
    "angular margin": (angular_margin, 0),
    "sampled class": (sampled_class, 0),
}


def gan(draw):
    def build(name):
        fake = name(tf.tanh(net(draw(), "generator")))
        scores = [net(one, "critic", 1) for one in (fake, fed("real", 4))]
        return tf.nn.softplus(scores[0]) + tf.nn.softplus(-scores[1]), fake

    return build


def gan_with_fed_labels(name):
    fake = name(tf.tanh(net(fed("x", 4), "generator")))
    return entropy(net(fake, "critic")) + entropy(net(fed("real", 4), "critic")), fake


def contrastive(name):
    left, same = name(net(fed("x", 4))), fed("same")
    distance = tf.sqrt(tf.reduce_sum(tf.square(left - net(fed("right", 4))), 1))
    return same * tf.square(distance) + (1 - same) * tf.square(tf.nn.relu(1 - distance)), left


def pairs_in_a_batch(name):
    embedding = name(tf.nn.l2_normalize(net(fed("x", 4)), 1))
    return mse(tf.matmul(embedding, embedding, transpose_b=True), fed("same", None)), embedding


def masked_on_one_side(name):
    y = name(net(fed("x", 4)) * fed("mask", 4))
    return mse(y, fed("labels", 4)), y


def fed_threshold(name):
    logits = net(fed("x", 4))
    return entropy(logits), name(tf.sigmoid(logits) > fed("threshold", 1))


def suppressed_boxes(name):
    boxes = net(fed("x", 4))
    return mse(boxes, fed("labels", 4)), name(tf.gather(boxes, tf.image.non_max_suppression(boxes, boxes[:, 0], 3)))


def averaged_tower(name):
    x = fed("x", 4)
    loss = entropy(net(x))
    return loss, name(net(x, "average"))


OPEN = {
    "trained teacher": distilled(lambda student, teacher, labels: mse(student, teacher), fixed=False),
    "trained teacher, soft targets": distilled(soft_targets, fixed=False),
    "trained teacher, divergence": distilled(divergence, fixed=False),
    "gan": gan(lambda: fed("x", 4)),
    "gan that draws its noise": gan(lambda: tf.random_normal([2, 4])),
    "gan with fed labels": gan_with_fed_labels,
    "contrastive": contrastive,
    "pairs in a batch": pairs_in_a_batch,
    "masked on one side": masked_on_one_side,
    "fed threshold": fed_threshold,
    "averaged tower": averaged_tower,
}
