"""Finds what a model spells out in several ops, and the backend has as one."""
