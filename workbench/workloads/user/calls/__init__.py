"""Calls a user's Python function on a bench: a `wb.Function`, or the baseline of any user workload."""
