"""What a graph's structure says of its inputs, outputs and switches, without TensorFlow."""
