"""Reads the ATen graphs that PyTorch captures, and finds in them the parts that our graphs can hold."""
