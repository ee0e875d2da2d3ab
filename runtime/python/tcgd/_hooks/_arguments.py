"""The tensors around a call that are neither its plain inputs nor its results: those in objects, and those it writes.

Rules see them, but recordings leave them out: a cache, or a buffer for the result, is no part of what is computed.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _objects, _tensors
from tcgd._base._tensors import Named
from tcgd._model._calls import Frame
from tcgd._stop import _events
from tcgd._stop._events import NO_NOTES, Notes

Others = list[tuple[str, object]]

#: An object with more tensors or objects in it, such as a whole model's cache, is searched only by its outermost call.
_LARGE_OBJECT = 8
_OUTPUT_NAMES = ("in.out", "in.output")
_FROM_INSIDE = Notes(producers=[_native.SITE_UNKNOWN])


@dataclass(slots=True)
class ObjectArgument:
    """An object among a call's arguments. It holds none of the tensors, which the call may mean to replace."""

    path: str
    value: object
    is_large: bool
    stamps: dict[str, _tensors.Stamp]  # by path, at the start


def _search(path: str, value: object) -> tuple[Named, bool]:
    """The tensors in an object, and whether it is large."""
    found: Named = []
    count = _objects.search([(path, value)], found)
    return found, max(len(found), count) > _LARGE_OBJECT


def observe_objects(frames: list[Frame], others: Others) -> None:
    """Observe the tensors in the objects that the innermost call is given."""
    frame = frames[-1]
    for path, value in others:
        if id(value) in frames[0].large_objects:
            continue
        tensors, is_large = _search(path, value)
        if is_large:
            frames[0].large_objects |= {id(value)}
        frame.objects = (*frame.objects, ObjectArgument(path, value, is_large, _tensors.stamps(tensors)))
        flags = _native.GUARDED | _native.IN_OBJECT
        frame.may_hold |= _events.observe_all(frame.call, "", frame.phase, tensors, flags)


def _observe_written(frame: Frame, role: str, tensor: torch.Tensor, flags: int, notes: Notes = NO_NOTES) -> None:
    _events.observe_all(frame.call, "", frame.phase, [(f"out.{role}", tensor)], flags | _native.WRITTEN, notes)


def observe_written(frame: Frame, outputs: Named) -> None:
    """Observe, as outputs, the arguments that the call has written to or may have."""
    is_held = frame.may_hold and _native.holds_arguments()
    versions = _native.versions(frame.inputs) if frame.versions else frame.versions
    if is_held or not outputs or versions != frame.versions or None in versions or frame.names_output:
        for (role, tensor), before, now in itertools.zip_longest(frame.inputs, frame.versions, versions):
            is_returned = any(tensor is output for _, output in outputs)
            if not is_returned and (before != now or role in _OUTPUT_NAMES):
                _observe_written(frame, role, tensor, _native.GUARDED)
            elif tensor.is_floating_point() and (
                (is_held and tensor.is_cpu) or not (is_returned or (outputs and now is not None))
            ):
                _observe_written(frame, role, tensor, _native.GUARD_ONLY)
    for held in frame.objects:
        tensors = _search(held.path, held.value)[0]
        for (path, tensor), stamp in zip(tensors, _tensors.stamps(tensors).values(), strict=False):
            if stamp != held.stamps.get(path) or stamp[1] is None:
                _observe_written(frame, path, tensor, _native.GUARDED, _FROM_INSIDE if held.is_large else NO_NOTES)


def observe_results(frames: list[Frame], others: Others) -> None:
    """Observe the tensors in the objects that the innermost call returns, unless those are some call's arguments."""
    frame = frames[-1]
    for path, value in others:
        if not any(held.value is value for each in frames for held in each.objects):
            tensors, is_large = _search(path, value)
            notes = _FROM_INSIDE if is_large else NO_NOTES
            _events.observe_all(frame.call, "", frame.phase, tensors, _native.GUARDED, notes)


def note_inputs(frame: Frame, kwargs: dict[str, Any]) -> None:
    frame.versions = _native.versions(frame.inputs)
    frame.names_output = "out" in kwargs or "output" in kwargs
