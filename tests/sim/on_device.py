"""`on_device.py SCRIPT [ARGUMENT]...` runs a script that was written for the CPU on the simulated device.

New tensors go to the device, and get the random numbers that they would have had on the CPU.
"""

import os
import runpy
import sys

import torch

if len(sys.argv) < 2:
    sys.exit(f"Usage: tests/sim/run python {sys.argv[0]} SCRIPT [ARGUMENT]...")
os.environ.setdefault("TCGD_SIM_HOST_GENERATOR", "1")
torch.set_default_device("cuda")
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
