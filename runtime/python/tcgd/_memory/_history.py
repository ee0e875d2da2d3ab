"""Turning the allocator's history on for the debugger, and taking snapshots that hold only its new events."""

import inspect
from typing import Any

from tcgd import _native, _torch

_MAX_ENTRIES = 1_000_000
_record = _torch.record_history
_can_clear = "clear_history" in inspect.signature(_record).parameters

#: The history that tcgd has turned on. It leaves alone one that the program has turned on.
level = _native.HISTORY_OFF
_is_programs = False
#: Whether tcgd's history has been on, and emptied, since the last point.
_is_unbroken = False
#: In the program's history, the metadata of the entry that the last point left.
_marker = ""


@_torch.never_compiled
def on_program_history(enabled: object = True, *args: object, **kwargs: object) -> None:
    """The program is turning its own history on or off."""
    global _is_programs
    follow(_native.HISTORY_OFF)
    _is_programs = bool(enabled)


def _enable(**options: bool) -> None:
    enabled = "all" if level == _native.HISTORY_FULL else "state"
    _record(enabled, context=enabled, stacks="python", max_entries=_MAX_ENTRIES, **options)


def follow(wanted: int) -> None:
    """CUDA must be initialised."""
    global level, _is_unbroken
    if wanted == level or _is_programs or (level == _native.HISTORY_OFF and _torch.is_history_enabled()):
        return
    if level != _native.HISTORY_OFF:
        _record(None)
    level, _is_unbroken = wanted, False
    if level != _native.HISTORY_OFF:
        _enable()


def _take_marked(marker: str) -> dict[str, Any]:
    """Each snapshot leaves an entry in the history, which the next one shows."""
    previous = _torch.get_memory_metadata()
    _torch.set_memory_metadata(marker)
    try:
        return _torch.memory_snapshot()  # type: ignore[no-any-return]
    finally:
        _torch.set_memory_metadata(previous)


def _cut(trace: list[dict[str, Any]]) -> str:
    """Drop the events from before the last point, and say whether the rest are all there."""
    if level == _native.HISTORY_FULL:
        return "complete" if _is_unbroken and len(trace) < _MAX_ENTRIES else "truncated"
    if level == _native.HISTORY_STATE or not trace:
        return "disabled"
    for index in range(len(trace) - 1, -1, -1) if _marker else ():
        if trace[index].get("user_metadata") == _marker:
            del trace[: index + 1]
            return "complete"
    return "truncated" if _torch.has_memory_metadata else "boundary_unavailable"


def snapshot(point: str) -> tuple[dict[str, Any], list[str]]:
    """A snapshot, and each device's status. Given a `point`, its events will be left out of later snapshots."""
    global _marker, _is_unbroken
    is_marked = point and _torch.has_memory_metadata and level == _native.HISTORY_OFF
    taken = _take_marked(point) if is_marked else _torch.memory_snapshot()
    # Otherwise each snapshot would convert the whole history again.
    if point and level == _native.HISTORY_FULL:
        if not _can_clear:
            _record(None)
        _enable(**{"clear_history": True} if _can_clear else {})
    statuses = [_cut(trace) for trace in taken["device_traces"]]
    if point:
        _marker, _is_unbroken = point, True
    return taken, statuses
