"""How each library runs a problem, for the baselines."""
