import pytest
import tensorflow.compat.v1 as tf

from tests.building import checkpoint, cleaned, const, control_flow, exported_result, noise, ops_of, prepared, weight

UNITS = 3


def lstm_operands():
    peepholes = {name: const(UNITS, seed=seed) for seed, name in enumerate(("wci", "wcf", "wco"))}
    state = {"cs_prev": const(2, UNITS, seed=4), "h_prev": const(2, UNITS, seed=5)}
    return {"w": const(4 + UNITS, 4 * UNITS), "b": const(4 * UNITS), **state, **peepholes}


def is_plain(cleaner):
    return not any("Block" in op or op == "IdentityN" for op in ops_of(cleaner.graph))


@pytest.mark.parametrize(
    "options", [{}, {"use_peephole": True, "cell_clip": 0.2, "forget_bias": 0.3}, {"cell_clip": -1}]
)
def test_an_lstm_cell_gives_all_its_results(options):
    assert is_plain(cleaned(lambda x: tf.stack(tf.raw_ops.LSTMBlockCell(x=x, **lstm_operands(), **options)), (2, 4)))


def test_a_gru_cell_gives_all_its_results():
    def cell(x):
        weights = {"w_ru": const(4 + UNITS, 2 * UNITS), "w_c": const(4 + UNITS, UNITS)}
        return tf.stack(tf.raw_ops.GRUBlockCell(x=x, h_prev=const(2, UNITS), b_ru=const(6), b_c=const(3), **weights))

    assert is_plain(cleaned(cell, (2, 4)))


LENGTHS = {
    "all": lambda x: tf.cast(tf.shape(x)[0], tf.int64),
    "fewer": lambda x: tf.constant(3, tf.int64),
    "by the data": lambda x: tf.count_nonzero(x[:, 0, 0] > 0),
}


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("op", ["BlockLSTM", "BlockLSTMV2"])
def test_a_fused_sequence_becomes_cells(op, length):
    def sequence(x):
        results = getattr(tf.raw_ops, op)(seq_len_max=LENGTHS[length](x), x=x, use_peephole=True, **lstm_operands())
        return results.h + results.cs

    cleaner = cleaned(sequence, (5, 2, 4))
    assert is_plain(cleaner)
    assert sum(node.value is not None and node.value.shape[1:] == (12,) for node in cleaner.graph) <= 3
    assert ops_of(cleaner.graph).count("BiasAdd") == 1


def test_a_fused_cell_in_a_loop_is_written_for_each_step(tmp_path):
    def sequence(x):
        operands = lstm_operands() | {"b": weight("b", 4 * UNITS)}
        return tf.scan(lambda h, row: tf.raw_ops.LSTMBlockCell(x=row, **operands | {"h_prev": h}).h, x, const(2, UNITS))

    with control_flow(1):
        result = prepared(checkpoint(tmp_path, sequence, (5, 2, 4)), inputs="x:5,2,4", outputs="y")
    assert is_plain(result.clean) and exported_result(result, noise(5, 2, 4)).shape == (5, 2, UNITS)
