"""One rewrite per module."""
