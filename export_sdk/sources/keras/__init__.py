"""Keras files and models."""
