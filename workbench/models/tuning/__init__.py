"""Tunes a model as a whole: races its parts against PyTorch, checks it, and times it end to end."""
