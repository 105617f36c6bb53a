"""One search: its loop, where its trials come from, and which of them won."""
