"""A small model in Keras 2 or 3, and the kinds of file that it is saved as."""

import keras
import tf_keras

from tests.building import noise

X = noise(1, 6, 4)
FORMS = [(tf_keras, "model.h5"), (tf_keras, "model.keras"), (keras, "model.keras"), (keras, "model.h5")]


def make(library, middle):
    x = library.Input((6, 4), name="steps")
    y = library.layers.Dropout(0.5)(library.layers.Conv1D(4, 3, name="first")(x))
    model = library.Model(x, library.layers.Dense(2, name="scores")(middle(y)))
    model.set_weights([noise(*w.shape, seed=at) * 0.4 + 0.5 for at, w in enumerate(model.get_weights())])
    return model
