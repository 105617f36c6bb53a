"""Tensors and operations, their fusion into problems, and the NumPy reference."""
