"""Finds the outputs of a training graph: from its meetings with targets to heads, and from those to readings."""
