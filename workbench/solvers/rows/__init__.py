"""The kernels for softmax, the norms, amax and mean."""
