"""Reads a user's C, C++ or CUDA: its headers, its kernels and their parameters, and where its knobs go."""
