"""Calibration, the methods and the search that turn the float ONNX graph into an integer one."""
