"""Users' own kernels, as a problem and a solver."""
