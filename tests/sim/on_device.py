"""`on_device.py SCRIPT [ARGUMENT]...` runs a script that was written for the CPU on the device.

New tensors go to the device. Over the simulator they get the random numbers that they would have had on the CPU.
Where the script itself says "cpu", that is read as "cuda".
"""

import os
import sys
import types
from pathlib import Path

import torch

if len(sys.argv) < 2:
    sys.exit(f"Usage: tests/sim/run python {sys.argv[0]} SCRIPT [ARGUMENT]...")
os.environ.setdefault("TCGD_SIM_HOST_GENERATOR", "1")
torch.set_default_device("cuda")
del sys.argv[0]
script = Path(sys.argv[0]).absolute()
sys.path[0] = str(script.parent)
main = sys.modules["__main__"] = types.ModuleType("__main__")
main.__file__ = str(script)
exec(compile(script.read_bytes().replace(b'"cpu"', b'"cuda"'), script, "exec"), vars(main))
