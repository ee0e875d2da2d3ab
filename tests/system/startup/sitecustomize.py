"""Loaded by the Pythons that tests start. Full garbage collections over PyTorch's objects are a quarter of a short run.

Young objects are collected as usual, and `gc.collect()` still collects everything.
"""

import atexit
import gc

gc.set_threshold(*gc.get_threshold()[:2], 1_000_000)
atexit.register(gc.freeze)
