"""The solvers of attention. docs/attention.md describes them."""
