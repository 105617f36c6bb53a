"""First settings for a kernel, from how its file indexes and launches it. Each is a guess, to be checked."""
