"""Hardware counters, read through Nsight Compute, and what they say of a kernel."""
