"""The names of modules, and the calls of them that each thread is inside."""
