"""The system C compiler, ctypes and threads."""
