"""The ops and options of older or other converters, against the interpreter."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import export_sdk
from tests.building import noise
from tests.tflite_files import Handmade, OpResolverType, assert_same_as_interpreter, interpreted, schema

TANH, RELU = schema.ActivationFunctionType.TANH, schema.ActivationFunctionType.RELU
BATCH, STEPS, WIDTH, UNITS = 2, 3, 4, 5


def lstm_weights(seed, coupled=False, peepholes=False, projected=UNITS):
    """Operands 1 to 17. A coupled cell has no input gate."""

    def gates(kind, *shape):
        return [
            None if coupled and not gate else noise(*shape, seed=100 * seed + 10 * kind + gate) for gate in range(4)
        ]

    return [
        *gates(0, UNITS, WIDTH),
        *gates(1, UNITS, projected),
        *(gates(2, UNITS)[:3] if peepholes else [None] * 3),
        *gates(3, UNITS),
        *([noise(projected, UNITS), noise(projected)] if projected != UNITS else [None] * 2),
    ]


def states(file, *widths):
    return [file.tensor((BATCH, width), isVariable=True) for width in widths]


def assert_same_over_calls(file, path, outputs, shape):
    assert_same_as_interpreter(file.save(path / "m.tflite", outputs), [noise(*shape)], [noise(*shape, seed=1)])


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("coupled", [False, True])
def test_an_lstm_with_peepholes_projection_and_clips(tmp_path, coupled, normalised):
    file, shape = Handmade(), (STEPS, BATCH, WIDTH)
    norms = [noise(UNITS, seed=gate) if normalised and (gate or not coupled) else None for gate in range(4)]
    operands = [file.input(shape), *lstm_weights(0, coupled, True, 3), *states(file, 3, UNITS), *norms]
    options = schema.UnidirectionalSequenceLSTMOptionsT(TANH, cellClip=0.6, projClip=0.7, timeMajor=True)
    outputs = file.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, (STEPS, BATCH, 3), options=options)
    assert_same_over_calls(file, tmp_path, outputs, shape)


@pytest.mark.parametrize("merged", [False, True])
def test_recurrent_ops_that_go_both_ways(tmp_path, merged):
    # The interpreter's merged LSTM differs from run to run on a batch that comes first, so there time does.
    steps = BATCH if merged else STEPS
    file, shape = Handmade(), (BATCH, steps, WIDTH)
    x, results = file.input(shape), [(BATCH, steps, 2 * UNITS)] if merged else [(BATCH, steps, UNITS)] * 2
    operands = [x, *lstm_weights(0), *lstm_weights(1), *states(file, *[UNITS] * 4), *[None] * 9]
    options = schema.BidirectionalSequenceLSTMOptionsT(TANH, mergeOutputs=merged, timeMajor=merged)
    outputs = file.op("BIDIRECTIONAL_SEQUENCE_LSTM", operands, *results, options=options)
    options = schema.BidirectionalSequenceRNNOptionsT(False, TANH, mergeOutputs=merged)
    operands = [x, *rnn_operands(file, 0), *rnn_operands(file, 1), *[None] * 3]
    outputs += file.op("BIDIRECTIONAL_SEQUENCE_RNN", operands, *results, options=options)
    options = schema.SequenceRNNOptionsT(False, RELU)
    outputs += file.op(
        "UNIDIRECTIONAL_SEQUENCE_RNN", [x, *rnn_operands(file, 2)], (BATCH, steps, UNITS), options=options
    )
    assert_same_over_calls(file, tmp_path, outputs, shape)


def rnn_operands(file, seed):
    return [noise(UNITS, WIDTH, seed=seed), noise(UNITS, UNITS, seed=seed), noise(UNITS), *states(file, UNITS)]


def test_cells_of_one_step(tmp_path):
    file, result = Handmade(), (BATCH, UNITS)
    x = file.input((BATCH, WIDTH))
    outputs = file.op(
        "LSTM", [x, *lstm_weights(0), *states(file, UNITS, UNITS)], result, options=schema.LSTMOptionsT(TANH)
    )
    outputs += file.op("RNN", [x, *rnn_operands(file, 0)], result, options=schema.RNNOptionsT(RELU))
    filters = [noise(2 * UNITS, WIDTH), noise(2 * UNITS, 3), noise(UNITS), *states(file, 2 * UNITS * 3)]
    outputs += file.op("SVDF", [x, *filters], result, options=schema.SVDFOptionsT(2, RELU))
    assert_same_over_calls(file, tmp_path, outputs, (BATCH, WIDTH))


def test_old_and_rare_forms(tmp_path):
    file, shape = Handmade(), (1, 4, 4, 2)
    x, clamp = file.input(shape), schema.ActivationFunctionType.RELU_N1_TO_1
    window = schema.Pool2DOptionsT(schema.Padding.SAME, 2, 1, 3, 2)
    wrong_multiplier = schema.DepthwiseConv2DOptionsT(schema.Padding.VALID, 1, 1, 7, clamp)
    outputs = [
        *file.op("L2_POOL_2D", [x], (1, 4, 2, 2), options=window),
        *file.op("RESHAPE", [x], (8, 4), options=schema.ReshapeOptionsT([-1, 4])),
        *file.op("SOFTMAX", [x], shape, options=schema.SoftmaxOptionsT(2.5)),
        *file.op("SQUEEZE", [x], shape[1:], options=schema.SqueezeOptionsT([0])),
        *file.op("EXPAND_DIMS", [x, np.int32([-1])], (*shape, 1)),
        *file.op("GELU", [x], shape, options=schema.GeluOptionsT(False)),
        *file.op("GELU", [x], shape, options=schema.GeluOptionsT(True)),
        *file.op("RELU_0_TO_1", [x], shape),
        *file.op("PRELU", [x, noise(1, 1, 2)], shape),
        *file.op("FULLY_CONNECTED", [x, noise(3, 8), None], (4, 3), options=schema.FullyConnectedOptionsT(clamp)),
        *file.op("DEPTHWISE_CONV_2D", [x, noise(1, 2, 2, 4), noise(4)], (1, 3, 3, 4), options=wrong_multiplier),
        *file.op("DYNAMIC_UPDATE_SLICE", [x, noise(1, 2, 3, 2), np.int32([0, 1, 9, 0])], shape),
        *file.op("DYNAMIC_UPDATE_SLICE", [noise(3, 4, 4, 2), x, np.int32([1, 0, 0, 0])], (3, 4, 4, 2)),
    ]
    assert_same_over_calls(file, tmp_path, outputs, shape)


def test_weights_of_four_bits(tmp_path):
    file = Handmade()
    packed = file.constant(np.uint8([0x7F, 0x19, 0xA0, 0x34]), shape=(2, 4), dtype="int4", grid=(0.25, 0))
    weights = file.op("DEQUANTIZE", [packed], (2, 4))
    assert_same_over_calls(file, tmp_path, file.op("MUL", [file.input((2, 4)), *weights], (2, 4)), (2, 4))


@pytest.mark.parametrize(("padding", "size"), [(1, (6, 8)), (2, (6, 8))])
def test_mediapipes_transposed_convolution(tmp_path, padding, size):
    file, shape = Handmade(), (1, 3, 4, 2)
    operands = [file.input(shape), noise(5, 2, 2, 2), noise(5)]
    outputs = file.op("Convolution2DTransposeBias", operands, (1, *size, 5), options=struct.pack("<3i", padding, 2, 2))
    path = file.save(tmp_path / "m.tflite", outputs)
    assert_same_as_interpreter(path, [noise(*shape)], kernels=OpResolverType.BUILTIN)


@pytest.mark.parametrize("threshold", [0.0, 0.97], ids=["full", "part"])
@pytest.mark.parametrize("regular", [False, True])
def test_the_detection_post_process(tmp_path, regular, threshold):
    file, shapes = Handmade(), [(1, 40, 4), (1, 40, 4)]
    anchors = np.hstack([noise(40, 2) / 8 + 0.5, noise(40, 2, seed=1) / 10 + 0.4])
    options = {"max_detections": 8, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": regular}
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.55, "detections_per_class": 3}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    operands = [*map(file.input, shapes), anchors]
    outputs = file.op("TFLite_Detection_PostProcess", operands, *[()] * 4, options=bytes(flexbuffers.Dumps(options)))
    path, call = file.save(tmp_path / "m.tflite", outputs), [noise(1, 40, 4), np.abs(noise(1, 40, 4, seed=1))]
    result = export_sdk.export(path, out_dir=tmp_path / "out", dlc=False, samples=saved(tmp_path, call))
    assert result.passed
    count = interpreted(path, [call])[0][f"t{outputs[3]}"]
    assert count == 8 if not threshold else 0 < count < 8


def saved(folder, call):
    np.savez(folder / "samples.npz", **{f"t{index}": value[None] for index, value in enumerate(call)})
    return folder / "samples.npz"


@pytest.mark.parametrize("padding", [schema.Padding.SAME, schema.Padding.VALID])
@pytest.mark.parametrize(("rates", "strides"), [((2, 2), (1, 1)), ((6, 1), (1, 1)), ((2, 3), (3, 2))])
def test_a_dilated_depthwise_convolution(tmp_path, rates, strides, padding):
    file, shape = Handmade(), (1, 14, 11, 2)
    options = schema.DepthwiseConv2DOptionsT(padding, *strides[::-1], 2, RELU, *rates[::-1])
    operands = [file.input(shape), noise(1, 3, 2, 4), noise(4)]
    assert_same_over_calls(file, tmp_path, file.op("DEPTHWISE_CONV_2D", operands, (), options=options), shape)
