"""Dummy runs: calls that a program makes to size its memory, compile or capture, and whose results it throws away.

They compute with memory that nothing has written, so their NaN is let pass. They count no steps, and are not recorded.
"""

import sys
import weakref
from types import FrameType

import torch

from tcgd import _native
from tcgd._base import _tensors
from tcgd._model import _calls

#: The functions in which serving engines make them, each with the package that it must be in, if any.
_FUNCTIONS = (
    dict.fromkeys(("dummy_run", "_dummy_run"), "")
    | dict.fromkeys(("_dummy_sampler_run", "_dummy_pooler_run", "profile_run", "capture_model"), "vllm.")
    | dict.fromkeys(("capture_one_shape", "capture_one_batch_size"), "sglang.")
)
#: A capture runs nothing. So until the next replay, its results hold no values, and nor do those made from them.
unwritten: "weakref.WeakSet[torch.UntypedStorage]" = weakref.WeakSet()
#: How many have begun.
count = 0


def is_on_stack() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        package = _FUNCTIONS.get(frame.f_code.co_name)
        if package is not None and str(frame.f_globals.get("__name__")).startswith(package):
            return True
        frame = frame.f_back
    return False


def switch(is_on: bool) -> None:
    """What this thread computes from here on is a dummy run, or is not."""
    global count
    if is_on != _calls.thread.is_dummy_run:
        count += is_on
        _calls.thread.is_dummy_run = is_on
        _native.dummy_run(is_on)


def _storages(tensors: _tensors.Named) -> list[torch.UntypedStorage]:
    return [tensor.untyped_storage() for _, tensor in tensors if tensor.is_cuda and _native.is_ordinary(tensor)]


def reads_unwritten(inputs: _tensors.Named) -> bool:
    return any(storage in unwritten for storage in _storages(inputs))


def note_unwritten(outputs: _tensors.Named) -> None:
    unwritten.update(_storages(outputs))
