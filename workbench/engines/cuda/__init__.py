"""NVRTC compiles; PyCUDA allocates, launches and times."""
