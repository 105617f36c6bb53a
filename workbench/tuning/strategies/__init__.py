"""Which config to try next: the Strategy seam, its contract, and the built-in strategies."""
