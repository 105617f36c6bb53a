"""How a user's results are judged in the measuring process."""
