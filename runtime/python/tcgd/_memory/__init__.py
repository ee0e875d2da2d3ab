"""Points of the CUDA allocator's state: its snapshot, its history, and the names of its blocks."""
