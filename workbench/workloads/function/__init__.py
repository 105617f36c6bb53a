"""`wb.Function`: any Python callable, tuned over the values of its keyword arguments."""
