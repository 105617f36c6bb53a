"""Kernel mode for a kernel or function that was made in a cell."""
