"""Turning the allocator's history on for the debugger, and taking snapshots that hold only its new events."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _wrapping

_C: Any = torch._C
_memory: Any = torch.cuda.memory
_MAX_ENTRIES = 1_000_000
_record = _memory._record_memory_history
_can_clear = "clear_history" in inspect.signature(_record).parameters

#: The history that tcgd has turned on. It leaves alone one that the program has turned on.
level = _native.HISTORY_OFF
_is_programs = False
#: Whether tcgd's history has been on, and emptied, since the last point.
_is_unbroken = False
#: In the program's history, the metadata of the entry that the last point left.
_marker = ""


def wrap_record(record: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(record)
    @_wrapping.never_compiled
    def run(*args: Any, **kwargs: Any) -> None:
        global _is_programs
        follow(_native.HISTORY_OFF)
        _is_programs = bool(args[0] if args else kwargs.get("enabled", True))
        record(*args, **kwargs)

    return run


def _enable(**options: bool) -> None:
    enabled = "all" if level == _native.HISTORY_FULL else "state"
    _record(enabled, context=enabled, stacks="python", max_entries=_MAX_ENTRIES, **options)


def follow(wanted: int) -> None:
    """CUDA must be initialised."""
    global level, _is_unbroken
    if wanted == level or _is_programs or (level == _native.HISTORY_OFF and _C._cuda_isHistoryEnabled()):
        return
    if level != _native.HISTORY_OFF:
        _record(None)
    level, _is_unbroken = wanted, False
    if level != _native.HISTORY_OFF:
        _enable()


def _take_marked(marker: str) -> dict[str, Any]:
    """Each snapshot leaves an entry in the history, which the next one shows."""
    previous = _C._cuda_getMemoryMetadata()
    _C._cuda_setMemoryMetadata(marker)
    try:
        return _memory._snapshot()  # type: ignore[no-any-return]
    finally:
        _C._cuda_setMemoryMetadata(previous)


def _cut(trace: list[dict[str, Any]], can_mark: bool) -> str:
    """Drop the events from before the last point, and say whether the rest are all there."""
    if level == _native.HISTORY_FULL:
        return "complete" if _is_unbroken and len(trace) < _MAX_ENTRIES else "truncated"
    if level == _native.HISTORY_STATE or not trace:
        return "disabled"
    for index in range(len(trace) - 1, -1, -1) if _marker else ():
        if trace[index].get("user_metadata") == _marker:
            del trace[: index + 1]
            return "complete"
    return "truncated" if can_mark else "boundary_unavailable"


def snapshot(point: str) -> tuple[dict[str, Any], list[str]]:
    """A snapshot, and each device's status. Given a `point`, its events will be left out of later snapshots."""
    global _marker, _is_unbroken
    can_mark = hasattr(_C, "_cuda_setMemoryMetadata")
    taken = _take_marked(point) if point and can_mark and level == _native.HISTORY_OFF else _memory._snapshot()
    # Otherwise each snapshot would convert the whole history again.
    if point and level == _native.HISTORY_FULL:
        if not _can_clear:
            _record(None)
        _enable(**{"clear_history": True} if _can_clear else {})
    statuses = [_cut(trace, can_mark) for trace in taken["device_traces"]]
    if point:
        _marker, _is_unbroken = point, True
    return taken, statuses
