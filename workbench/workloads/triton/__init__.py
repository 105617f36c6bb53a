"""A user's Triton function as a workload. Only the user's own process and the compilers import Triton."""
