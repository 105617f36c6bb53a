"""The sweep loop, its strategies, and the processes that compile and measure."""
