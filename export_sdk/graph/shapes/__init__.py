"""What a file, TensorFlow or a run says of each tensor's type and shape."""
