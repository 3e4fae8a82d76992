"""Small .tflite files, converted or written by hand, and their comparison with the interpreter."""

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from export_sdk.feeds.calls import in_a_row
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import prepared


def convert(path, function, *examples, owner=None, **settings):
    """Only with an `owner` has the file a signature and variables. `settings` are the converter's."""
    specs = [tf.TensorSpec(one.shape, one.dtype, f"x{at}") for at, one in enumerate(examples)]
    traced = tf.function(lambda *inputs: function(*inputs), autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], owner)
    for name, value in settings.items():
        setattr(converter, name, value)
    path.write_bytes(converter.convert())
    return path


def in_float16():
    return {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "target_spec": tf.lite.TargetSpec(supported_types=[tf.float16]),
    }


def in_integers(examples, ends=tf.int8, ops=tf.lite.OpsSet.TFLITE_BUILTINS_INT8):
    return {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": lambda: ([one] for one in examples),
        "target_spec": tf.lite.TargetSpec([ops]),
        "inference_input_type": ends,
        "inference_output_type": ends,
    }


class Handmade:
    """A file of one subgraph, for what today's converter does not write. Tensors go by their index."""

    def __init__(self):
        self.subgraph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.subgraph], buffers=[schema.BufferT()])

    def tensor(self, shape, dtype="float32", grid=None, **fields):
        index = len(self.subgraph.tensors)
        kind = getattr(schema.TensorType, dtype.upper())
        scales = grid and schema.QuantizationParametersT(scale=[grid[0]], zeroPoint=[grid[1]])
        tensor = schema.TensorT(shape=list(shape), type=kind, name=f"t{index}", quantization=scales, **fields)
        self.subgraph.tensors.append(tensor)
        return index

    def input(self, *described, **fields):
        self.subgraph.inputs.append(self.tensor(*described, **fields))
        return self.subgraph.inputs[-1]

    def constant(self, value, **fields):
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        fields = {"shape": value.shape, "dtype": value.dtype.name} | fields
        return self.tensor(buffer=len(self.model.buffers) - 1, **fields)

    def op(self, name, operands, *results, options=None):
        """An operand is an index, an array or None; a result is an index or a shape. Bytes are custom options."""
        inputs = [self.constant(one) if isinstance(one, np.ndarray) else -1 if one is None else one for one in operands]
        outputs = [one if isinstance(one, int) else self.tensor(one) for one in results]
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = None if hasattr(schema.BuiltinOperator, name) else name
        operator = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), custom, 1, number))
        if isinstance(options, bytes):
            operator.customOptions = list(options)
        elif options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.subgraph.operators.append(operator)
        return list(outputs)

    def save(self, path, outputs):
        self.subgraph.outputs = list(outputs)
        return write(self.model, path)


def read(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def write(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def op_names(path):
    return {op["op_name"] for op in Interpreter(model_path=str(path))._get_ops_details()}


def interpreted(path, calls, kernels=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
    """The outputs of calls in a row, by tensor name, without the product. Inputs are in the file's order."""
    interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    results = []
    for call in calls:
        for given, value in zip(interpreter.get_input_details(), call, strict=True):
            interpreter.set_tensor(given["index"], value)
        interpreter.invoke()
        results.append({end["name"]: interpreter.get_tensor(end["index"]) for end in interpreter.get_output_details()})
    return results


def translated(path, calls):
    """The same from the graph that would be written as model.pb."""
    labels = [end["name"] for end in Interpreter(model_path=str(path)).get_input_details()]
    shapes = (",".join(map(str, value.shape)) for value in calls[0])
    model = prepared(path, inputs=[f"{label}:{shape}" for label, shape in zip(labels, shapes, strict=True)]).clean
    names = {end.source: end.name for end in model.inputs}
    feeds = [dict(zip(map(names.get, labels), call, strict=True)) | model.initial_state for call in calls]
    with TensorFlowRunner(model.graph) as runner:
        results = list(in_a_row(runner.run, feeds, [end.name for end in model.outputs], model.state))
    return [{end.source: result[end.name] for end in model.outputs} for result in results]


def assert_same_as_interpreter(path, *calls, within=1e-5, **how):
    for expected, actual in zip(interpreted(path, calls, **how), translated(path, calls), strict=True):
        for name, values in expected.items():
            assert (actual[name].dtype, actual[name].shape) == (values.dtype, values.shape), name
            np.testing.assert_allclose(actual[name].astype(float), values, rtol=1e-5, atol=within, err_msg=name)
