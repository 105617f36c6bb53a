"""A plan outside its process: as a saved file, or as CUDA C++."""
