"""The TensorFlow form of each op, by its name in the file."""
