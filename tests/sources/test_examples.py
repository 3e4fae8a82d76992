import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.errors import InputError
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import assert_close, noise, prepared

KERNEL = noise(3, 2)
FEATURES = {
    "age": tf.io.FixedLenFeature([1], tf.float32),
    "name": tf.io.FixedLenFeature([], tf.string),
    "size": tf.io.FixedLenFeature([2], tf.float32),
    "tags": tf.io.VarLenFeature(tf.int64),
}


def classify(records, with_tags=False):
    parsed = tf.io.parse_example(records, FEATURES)
    scores = tf.concat([parsed["size"], parsed["age"]], 1) @ KERNEL
    if with_tags:
        scores += tf.cast(tf.sparse.reduce_sum(parsed["tags"], 1, keepdims=True), tf.float32)
    return {"scores": scores, "classes": tf.as_string(tf.argmax(scores, 1))}


def save_tf1(folder, **options):
    with tf.Graph().as_default(), tf.Session() as session:
        records = tf.placeholder(tf.string, [None])
        tf.saved_model.simple_save(session, str(folder), {"inputs": records}, classify(records, **options))


def save_tf2(folder):
    function = tf.function(lambda records: classify(records), input_signature=[tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(tf.Module(), str(folder), function)


@pytest.mark.parametrize("save", [save_tf1, save_tf2])
@pytest.mark.parametrize("inputs", [(), ("age:1,1", "size:1,2")])
def test_a_serving_signature_takes_its_features_and_gives_its_numbers(tmp_path, save, inputs):
    save(tmp_path / "saved")
    result = prepared(tmp_path / "saved", inputs=inputs)
    [output] = result.clean.outputs
    values = {(1, 1): noise(1, 1), (1, 2): noise(1, 2)}
    with TensorFlowRunner(result.clean.graph) as runner:
        scores = runner.run({end.name: values[end.shape] for end in result.clean.inputs}, [output.name])[output.name]
    assert_close(scores, np.hstack([noise(1, 2), noise(1, 1)]) @ KERNEL)
    assert "strings: 'classes'" in result.notes[0] and "'age' is " in result.notes[1]


def test_the_records_stay_an_input_while_a_sparse_feature_needs_them(tmp_path):
    save_tf1(tmp_path / "saved", with_tags=True)
    with pytest.raises(InputError, match=r"of type string.*--input"):
        export_sdk.export(tmp_path / "saved", out_dir=tmp_path / "out", dlc=False)
