"""Every model format, read into one Model."""
