"""What would stop a model on its target, from the manuals and from the values on the samples."""
