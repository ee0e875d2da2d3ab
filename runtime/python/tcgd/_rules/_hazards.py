"""`break graph`: finding out, from the lives of PyTorch's objects, whether a replay is about to go wrong."""

import functools
import gc
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CellType, FrameType
from typing import Any

import torch
from torch import nn

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._model import _calls, _registry
from tcgd._model._calls import Frame
from tcgd._rules import _aliases, _scratch_memory
from tcgd._rules._graph_stop import report
from tcgd._source import _lines, _origins, _stacks
from tcgd._state import _process
from tcgd._tracking import _captures
from tcgd._tracking._captures import Capture, Output, Region, Use

#: A global's name, and an attribute of its value or "".
_Variable = tuple[str, str]


@dataclass(eq=False)
class _Input:
    tensor: "weakref.ref[torch.Tensor]"
    name: str
    version: int | None = None
    variables: list[_Variable] = field(default_factory=list)


class _Operations(_torch.DispatchMode):
    def __init__(self, capture: Capture) -> None:
        super().__init__()
        self.capture = capture

    @_torch.never_compiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        _note_operation(self.capture, _origins.Operation(func, args, kwargs or {}), result)
        return result


def _note_if_from_backward(capture: Capture, region: Region) -> None:
    if region.key in capture.made_in_backward:
        region.is_new, region.first_use = True, Use.WRITE


def _note_result(capture: Capture, tensor: torch.Tensor, has_values: bool) -> None:
    if _torch.in_backward() and _native.is_ordinary(tensor):
        capture.made_in_backward.add(_torch.storage_key(tensor))
    elif region := capture.note(tensor):
        region.is_new, region.first_use = True, Use.WRITE if has_values else None
        frames = _calls.thread.frames
        maker = frames[-1].call.site if frames and has_values else None
        capture.outputs.append(Output(weakref.ref(tensor), region, made_at=_native.stack(), maker=maker))


def _note_uses(capture: Capture, operation: _origins.Operation) -> None:
    read, written = set(map(id, operation.read())), set(map(id, operation.written()))
    for _, tensor in sorted(operation.arguments, key=lambda argument: id(argument[1]) not in read):
        if region := capture.note(tensor, needed=True):
            _note_if_from_backward(capture, region)
            region.is_updated |= id(tensor) in written
            region.first_use = region.first_use or (Use.READ if id(tensor) in read else Use.WRITE)
            region.is_filled |= id(tensor) not in read and tensor.nbytes >= region.size


@_wrapping.shielded
def _note_operation(capture: Capture, operation: _origins.Operation, result: object) -> None:
    if capture.ended or not torch.cuda.is_current_stream_capturing():
        return
    only_form = operation.name.endswith("_like") or operation.name.startswith(("new_", "sym_", "is_", "record_stream"))
    if operation.makes_values and not only_form:
        _note_uses(capture, operation)
    for tensor in _tensors.within(result) if operation.makes_values or "empty" in operation.name else ():
        if capture.region_of(tensor) is None:
            _note_result(capture, tensor, operation.makes_values)
    # PyTorch gives the program a detached copy of what a factory function has returned through a mode.
    last = capture.outputs[-1] if operation.name == "detach" and capture.outputs else None
    if last is not None and isinstance(result, torch.Tensor) and last.region.holds(result):
        capture.outputs.append(Output(weakref.ref(result), last.region, made_at=last.made_at))


@_wrapping.shielded
def _after_resizing(resized: Any, *args: object, **kwargs: object) -> None:
    if _process.wants & _native.WANT_HAZARDS and (key := _torch.key_of_storage(resized)) is not None:
        _captures.note_resized(key)


@functools.cache
def _follow_resizing() -> None:
    """A storage that is resized stays alive, so no weak reference tells when its memory goes."""
    for owner, name in (torch.Tensor, "resize_"), (torch.Tensor, "resize_as_"), (torch.UntypedStorage, "resize_"):
        _wrapping.wrap(owner, name, _wrapping.after(_after_resizing))
    _wrapping.undo.callback(_follow_resizing.cache_clear)


def watch_operations(capture: Capture) -> Callable[[], None]:
    """Note what each operation reads and writes, until the result is called."""
    _follow_resizing()
    capture.is_watched, mode = True, _Operations(capture)
    _torch.push_dispatch_mode(mode)
    return mode.leave


def note_call(capture: Capture, frame: Frame, module: nn.Module, outputs: _tensors.Named, outermost: bool) -> None:
    """A module has been called in a capture. One with children may only hand its inputs on, or ignore them."""
    site = frame.call.site
    capture.roots.add(site.root)
    if capture.managed:
        return
    for role, members in ("param", _torch.parameters_of(module)), ("buffer", _torch.buffers_of(module)):
        for name, member in members.items():
            if member is not None:
                capture.note(member, site.name(role, name), needed=role == "param" and not _torch.children_of(module))
    is_builtin = not _torch.children_of(module) and type(module).__module__.startswith("torch.nn.")
    for role, tensor in frame.inputs:
        if capture.note(tensor, site.name(role), needed=is_builtin or len(frame.inputs) == 1) and outermost:
            capture.inputs.append(_Input(weakref.ref(tensor), site.name(role)))
    for role, tensor in outputs if outermost else ():
        if region := capture.note(tensor, site.name(role)):
            capture.outputs.append(Output(weakref.ref(tensor), region, site.name(role)))


def note_backward(capture: Capture) -> None:
    """A backward pass has been captured. The gradients that it has made outlive the capture."""
    for site, name, parameter in _registry.all_parameters()[0].values() if capture.made_in_backward else ():
        gradient = parameter.grad if parameter.is_leaf else None
        is_new = gradient is not None and _torch.key_of_storage(gradient) in capture.made_in_backward
        if gradient is not None and is_new and (region := capture.note(gradient, site.name("grad", name))):
            _note_if_from_backward(capture, region)
            capture.outputs.append(Output(weakref.ref(gradient), region, site.name("grad", name)))


def _globals() -> Iterator[tuple[_Variable, object]]:
    """The globals of the innermost of the program's frames, and the attributes of those that are objects."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next(
        (each for each in frames if not each.f_code.co_filename.startswith((_lines.OURS, _torch.FOLDER))), None
    )
    for name, value in list(frame.f_globals.items()) if frame else ():
        yield (name, ""), value
        if type(value).__module__ == "__main__" and not isinstance(value, type):
            yield from (((name, key), member) for key, member in list(getattr(value, "__dict__", {}).items()))


def end_capture(capture: Capture) -> None:
    outside = {id(region.storage()) for region in capture.outside}
    variables = list(_globals()) if capture.inputs else []
    for given in capture.inputs:
        tensor = given.tensor()
        if tensor is not None and id(tensor.untyped_storage()) in outside:
            given.version = _tensors.version_of(tensor)
            given.variables = [variable for variable, value in variables if value is tensor]
    capture.inputs = [given for given in capture.inputs if given.variables and given.version is not None]
    lasting: dict[Region, Output] = {}
    for output in capture.outputs:
        if output.region.in_pool and output.region.storage() is not None:
            kept = lasting.setdefault(output.region, output)
            if output.probe or kept.tensor() is None:
                kept.tensor, kept.probe = output.tensor, kept.probe or output.probe
            kept.version = kept.current_version()
    capture.outputs = list(lasting.values())
    capture.made_in_backward.clear()


def _report_lost(capture: Capture, region: Region) -> None:
    found = _captures.find_block(_captures.segments(capture.device), region.address)
    taken = found is not None and found[1]["state"] == "active_allocated"
    fate = "now belongs to another tensor" if taken else "is now free" if found else "has gone back to the driver"
    what = "was freed" if region.storage() is None else "was moved"
    text = (
        f"{region.name or 'a tensor'} {what} after the capture, and the graph still uses its old memory "
        f"({region.size} bytes at {region.address:#x}), which {fate}"
    )
    stacks = {"allocated": region.allocated_at, "freed": _stacks.describe(region.freed_at or [])}
    stacks["reused"] = _captures.frames_of(found[1]) if found and taken else []
    report(capture.number, {"kind": "freed", "text": text}, region.name, True, **stacks)


def _check_input(capture: Capture, given: _Input) -> None:
    """An input that autograd keeps alive is not freed when the program binds its name to another tensor."""
    tensor = given.tensor()
    if tensor is None or _tensors.version_of(tensor) != given.version:
        given.version = None if tensor is None else _tensors.version_of(tensor)
        return
    values = [value for variable, value in _globals() if variable in given.variables]
    form = tensor.shape, tensor.dtype, tensor.device
    if len(values) < len(given.variables) or not all(
        isinstance(value, torch.Tensor)
        and (value.shape, value.dtype, value.device) == form
        and value.data_ptr() != tensor.data_ptr()
        for value in values
    ):
        return
    capture.inputs.remove(given)
    if all(isinstance(holder, FrameType | CellType) for holder in gc.get_referrers(tensor)):
        name = ".".join(filter(None, given.variables[0]))
        text = f"`{name}` has been bound to another tensor, but the graph still reads the old one, as {given.name}"
        report(capture.number, {"kind": "rebound", "text": f"{text}; write into it with copy_()"}, given.name, True)


def before_replay(capture: Capture) -> None:
    _native.graph_checked()
    _aliases.check_gradients(capture)
    if not _torch.in_backward():
        _aliases.check_variables(capture)
    if capture.managed:
        return
    _follow_resizing()
    while capture.lost_reported < len(capture.lost):
        capture.lost_reported += 1
        _report_lost(capture, capture.lost[capture.lost_reported - 1])
    for given in list(capture.inputs):
        _check_input(capture, given)
    _aliases.check_collections(capture, before_replay=True)
    _scratch_memory.before_replay(capture)


def finish() -> None:
    for capture in list(_captures.by_number.values()) if _process.wants & _native.WANT_HAZARDS else ():
        _aliases.check_collections(capture, before_replay=False)
