"""The error type, user folders, atomic writes and stated limits."""
