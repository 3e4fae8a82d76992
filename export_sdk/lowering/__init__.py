"""From the clean TensorFlow graph to ONNX, in forms that Qualcomm's backend takes."""
