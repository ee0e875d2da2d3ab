"""Loaded by the Pythons that tests start. Full garbage collections over PyTorch's objects are a quarter of a short run.

Young objects are collected as usual, and `gc.collect()` still collects everything.
"""

import atexit
import gc
import sys

gc.set_threshold(*gc.get_threshold()[:2], 1_000_000)
atexit.register(gc.freeze)

# Unbuffered, print() writes each argument by itself, and a debugger's output could land between two.
if sys.stdout and sys.stdout.write_through:
    sys.stdout.reconfigure(line_buffering=True, write_through=False)
