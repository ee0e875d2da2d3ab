"""The process as a whole: whether it is observed, its distributed job, and its profiler."""
