"""Kernel families, users' own kernels and the vendor baselines."""
