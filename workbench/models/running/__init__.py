"""Runs parts of a captured graph on our kernels, and the rest through Inductor."""
