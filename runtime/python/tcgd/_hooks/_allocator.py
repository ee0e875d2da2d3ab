"""Following the CUDA allocator: turning on its history, and stopping where a request fails."""

import functools
import os

import torch

from tcgd import _native, _torch
from tcgd._base import _wrapping
from tcgd._memory import _heap, _history, _snapshots
from tcgd._state import _process
from tcgd._stop import _debugger

_HISTORIES = {"state": _native.HISTORY_STATE, "full": _native.HISTORY_FULL}
_is_installed = False
_add_observer_once = functools.cache(_torch.observe_out_of_memory)


def install() -> None:
    global _is_installed
    _is_installed = True
    _wrapping.undo.callback(_uninstall)
    _wrapping.wrap(torch.cuda.memory, _torch.RECORD_HISTORY, _wrapping.before(_history.on_program_history))
    _torch.once_cuda_starts(_on_cuda)


def _uninstall() -> None:
    """PyTorch cannot be told to drop the observer, so that stays and does nothing."""
    global _is_installed
    _is_installed = False
    if _snapshots.is_visible():
        _history.follow(_native.HISTORY_OFF)


def _launchers_history() -> int:
    """The board is opened only once the rank is known, so the launcher says in advance which history it wants."""
    return _HISTORIES.get(os.environ.get("TCGD_MEMORY_HISTORY", ""), _native.HISTORY_OFF)


@_wrapping.shielded
def _on_cuda() -> None:
    if _is_installed and torch.cuda.get_allocator_backend() == "native":
        _add_observer_once(_on_failure)
        _history.follow(_native.memory_history() if _process.wants else _launchers_history())


@_wrapping.shielded
def _on_failure(device: int, segment: int, limit: int, free: int) -> None:
    """PyTorch calls this before it raises OutOfMemoryError, and without its allocator's lock."""
    if _is_installed and _debugger.poll():
        with _process.stop_lock, _heap.collector_paused():
            if _native.memory_oom(device):
                _debugger.stop_for_memory({"device": device, "segment": segment, "limit": limit, "free": free})


@_wrapping.shielded
def finish() -> None:
    """A program that never calls a module opens its board here, if the debugger asks about its memory."""
    is_wanted = _process.wants & _native.WANT_MEMORY or _launchers_history() != _native.HISTORY_OFF
    if is_wanted and torch.cuda.is_initialized() and _debugger.poll() & _native.WANT_MEMORY:  # type: ignore[no-untyped-call]
        _debugger.take_point(_native.POINT_EXIT, "exit")
