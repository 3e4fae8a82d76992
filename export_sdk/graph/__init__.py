"""The graph, what can be read from its structure, and its rewrites."""
