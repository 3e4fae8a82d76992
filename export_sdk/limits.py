"""Bounds on the sizes of input, and on the work that it may cause. docs/limits.md explains them."""

# Protobuf cannot hold a larger message, so neither a source graph nor model.pb can be larger.
GRAPH_BYTES = 2**31 - 1
TEXT_GRAPH_BYTES = 512 * 2**20
NODES = 1_000_000
TENSOR_BYTES = 2**31 - 1
# An export holds a sample's inputs and outputs at least this often: 5 to 7 times, as measured.
SAMPLE_COPIES = 4
# A constant may list a few values and leave the rest to be filled in.
PADDED_BYTES = 256 * 2**20
RANK = 32
# Functions calling functions, nested Keras configs, nested builder results.
NESTING = 100
UNPACKED_BYTES = 4 * 2**30
IMAGE_PIXELS = 2**27
SAMPLES = 100_000
CONFIG_BYTES = 64 * 2**20
# A fold may make a constant this large, or as large as its inputs together.
FOLD_BYTES = 16 * 2**20
# The steps of all loops together.
LOOP_STEPS = 4096
# Qualcomm's compiler takes more than linear time in the nodes, so a graph past the first is cut into parts.
WHOLE_NODES = 24_000
PART_NODES = 9_000
# The form that tf2onnx gives one node: its nodes, and the constants that it adds.
FORM_NODES = 2000
FORM_BYTES = 128 * 2**20
# One trial of that form: its time, and its memory beyond so many copies of the op's operands and results.
TRIAL_SECONDS = 20.0
TRIAL_BYTES = 512 * 2**20
TRIAL_COPIES = 4
# All that tf2onnx converts together for the host, as foreseen from its nodes: the time, and the constants that it adds.
HOST_SECONDS = 300.0
HOST_BYTES = 2**30
# One search for the cause of a failed hop, and all searches for a layer in one float export.
SEARCH_SECONDS = 300.0
ALL_SEARCHES_SECONDS = 600.0
# From Ctrl-C, SIGTERM or SIGHUP until a command that has not stopped is killed.
STOP_SECONDS = 3.0
# One call of the TFLite interpreter, which a damaged loop would never end.
INTERPRETER_SECONDS = 300.0
