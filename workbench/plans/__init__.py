"""Choosing, executing and explaining."""
