"""Turns while loops and fused recurrent ops into plain steps."""
