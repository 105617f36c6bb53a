"""Graphs that have a `Dim`: their shapes, their ranges of sizes, and the masks that hide padding."""
