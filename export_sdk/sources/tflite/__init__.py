"""TFLite files, read into the TensorFlow graph that computes the same."""
