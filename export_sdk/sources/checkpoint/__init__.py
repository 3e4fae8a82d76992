"""Checkpoints: their index, and which stored tensor belongs to which variable."""
