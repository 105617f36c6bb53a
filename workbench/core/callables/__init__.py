"""Users' Python functions: sending them to another process, and telling when they have changed."""
