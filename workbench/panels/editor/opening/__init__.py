"""Opening a source file in Kernel mode, and filling the form from it."""
