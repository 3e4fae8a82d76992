"""Reports drawn from a bundle alone."""
