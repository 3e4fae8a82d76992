"""Metrics, verdicts and diagnosis, in NumPy alone."""
