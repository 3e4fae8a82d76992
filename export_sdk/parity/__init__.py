"""Metrics and verdicts, and the search for the layer or the mistake behind a failure."""
