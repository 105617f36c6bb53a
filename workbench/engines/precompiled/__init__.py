"""Precompiled headers. They change how long a compile takes, and never what it gives."""
