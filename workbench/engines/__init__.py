"""Where code runs: compiling, memory, launching, waiting and the clock."""
