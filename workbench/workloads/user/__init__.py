"""What a user's kernels and functions share: arguments, buffers, the check, and stored verdicts."""
