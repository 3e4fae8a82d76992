"""The forms of what stays on the host: plain ONNX ops, for any CPU."""
