"""Stated limits. Input beyond one is refused quickly, by a message that names it."""

GRAPH_NODES = 1_000
PROBLEMS_IN_SET = 1_000_000
INCLUDE_DEPTH = 32
TEXT_BYTES = 1 << 30
