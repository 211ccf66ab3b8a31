"""Symbolic shape inference. Where a size cannot be proved, it stays unknown."""
