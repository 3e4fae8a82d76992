"""Export a Keras model straight from Python: python samples/export_keras.py"""

import keras

import export_sdk

image = keras.Input((32, 32, 3), name="image")
features = keras.layers.Conv2D(8, 3, strides=2, activation="relu")(image)
features = keras.layers.Dropout(0.5)(keras.layers.GlobalAveragePooling2D()(features))
model = keras.Model(image, keras.layers.Dense(4, name="scores")(features))

result = export_sdk.export(model, out_dir="keras_out")
for hop in result.manifest.parity:
    print(hop.name, hop.status, hop.reason)
raise SystemExit(0 if result.passed else 1)
