"""What the Graph tab edits with: a canvas for graphs, and a form for kernels."""
