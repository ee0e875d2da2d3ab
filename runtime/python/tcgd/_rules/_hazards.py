"""`break graph`: finding out, from the lives of PyTorch's objects, whether a replay is about to go wrong."""

import functools
import gc
import json
import sys
import traceback
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CellType, FrameType
from typing import Any

import torch
from torch import nn

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._model._calls import Frame
from tcgd._source import _lines, _origins, _stacks
from tcgd._state import _process
from tcgd._stop import _events, _stops
from tcgd._tracking import _captures
from tcgd._tracking._captures import Capture, Region

#: An output whose holders grow over this many replays in a row is being collected, in whatever structure.
_SURE_GROWTH = 8
#: A global's name, and an attribute of its value or "".
_Variable = tuple[str, str]


@dataclass(eq=False)
class _Input:
    tensor: "weakref.ref[torch.Tensor]"
    name: str
    version: int | None = None
    variables: list[_Variable] = field(default_factory=list)


@dataclass(eq=False)
class _Output:
    tensor: "weakref.ref[torch.Tensor]"
    region: Region
    name: str
    holders: int = 0
    growth: int = 0
    searches: int = 0
    #: The graph that has since used its memory for something else, that one's replay, and its own version then.
    overwritten: tuple[Capture, int, int | None] | None = None


#: The outputs that another graph has overwritten, with their own graphs.
_overwritten: dict[_Output, Capture] = {}


class _Operations(_torch.DispatchMode):
    def __init__(self, capture: Capture) -> None:
        super().__init__()
        self.capture = capture

    @_torch.never_compiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        _note_operation(self.capture, _origins.Operation(func, args, kwargs or {}), result)
        return result


@_wrapping.shielded
def _note_operation(capture: Capture, operation: _origins.Operation, result: object) -> None:
    only_form = operation.name.endswith("_like") or operation.name.startswith(("new_", "sym_", "is_", "record_stream"))
    if operation.makes_values and not capture.ended and torch.cuda.is_current_stream_capturing():
        for tensor in [] if only_form else [tensor for _, tensor in operation.arguments]:
            capture.note(tensor, needed=True)
        for tensor in _tensors.within(result):
            capture.note(tensor)


def watch_operations(capture: Capture) -> Callable[[], None]:
    """Note what each operation reads and writes, until the result is called."""
    mode = _Operations(capture)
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
            capture.outputs.append(_Output(weakref.ref(tensor), region, site.name(role)))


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
    capture.outputs = [output for output in capture.outputs if output.region.in_pool and output.region.storage()]


def report(number: int, hazard: dict[str, Any], name: str = "", before_replay: bool = False, **stacks: object) -> None:
    """Fire `break graph` for the graph of that number. `name` is that of the probe concerned."""
    _events.drain(_events.PATIENCE)
    capture = _captures.by_number.get(number)
    stacks["captured"] = capture and _stacks.describe(capture.stack)
    known = {key: stack for key, stack in stacks.items() if stack}
    if _native.graph_fault(number, name, before_replay, json.dumps(hazard | {"stacks": known})):
        _stops.stop()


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


def _count_holders(output: _Output) -> int:
    tensor, storage = output.tensor(), output.region.storage()
    return (0 if tensor is None else sys.getrefcount(tensor)) + (_torch.storage_use_count(storage) if storage else 0)


def _is_collected(region: Region) -> bool:
    """Whether one list or dictionary has the same part of this memory twice."""
    storage = region.storage()
    aliases = [
        item
        for item in gc.get_objects()
        if type(item) is torch.Tensor and item.is_cuda and item.layout is torch.strided and _is_in(item, storage)
    ]
    offsets = {id(alias): alias.storage_offset() for alias in aliases}
    for holder in gc.get_referrers(*aliases):
        items = holder if type(holder) in (list, deque) and holder is not aliases else ()
        if type(holder) is dict and not any(isinstance(key, str) and key.isidentifier() for key in holder):
            items = holder.values()
        if any(count > 1 for count in Counter(offsets[id(item)] for item in items if id(item) in offsets).values()):
            return True
    return False


def _is_in(tensor: torch.Tensor, storage: torch.UntypedStorage | None) -> bool:
    return _tensors.describe(tensor).plain is tensor and tensor.untyped_storage() is storage


def _check_output(capture: Capture, output: _Output, before_replay: bool) -> None:
    holders = _count_holders(output)
    output.growth = output.growth + 1 if holders > output.holders > 0 else 0
    output.holders = holders
    searches = output.growth == 2 and output.searches < 3
    output.searches += searches
    if output.growth >= _SURE_GROWTH or (searches and _is_collected(output.region)):
        capture.outputs.remove(output)
        text = (
            f"the program keeps {output.name} from each replay, but all of those are one memory, which replay "
            f"{capture.replays - output.growth + 2} has already overwritten; keep a clone() instead"
        )
        report(capture.number, {"kind": "overwritten", "text": text}, output.name, before_replay)


@functools.lru_cache(maxsize=4096)
def _shares_memory(number: int, output: _Output) -> bool:
    """Whether that graph uses an output's memory for a tensor of its own."""
    own, storage = output.region, output.region.storage()
    regions = [region for region in _captures.by_number[number].regions if region.in_pool]
    return not any(region.storage() is storage for region in regions) and any(
        region.address < own.address + own.size and own.address < region.address + region.size for region in regions
    )


def _report_overwritten(output: _Output, reader: str) -> None:
    owner, tensor = _overwritten.pop(output), output.tensor()
    if output.overwritten is None or tensor is None or _tensors.version_of(tensor) != output.overwritten[2]:
        return
    other, replay, _ = output.overwritten
    text = (
        f"{reader} reads {output.name} of graph {owner.number}, which replay {replay} of graph {other.number} has "
        "overwritten: the two share a pool"
    )
    report(owner.number, {"kind": "overwritten", "text": text}, output.name, overwriter=_stacks.describe(other.stack))


def check_inputs(frame: Frame) -> None:
    """A module is called outside every graph."""
    for role, tensor in frame.inputs if _overwritten else ():
        for output in list(_overwritten):
            if tensor.is_cuda and _is_in(tensor, output.region.storage()):
                _report_overwritten(output, frame.call.site.name(role))


def before_replay(capture: Capture) -> None:
    _native.graph_checked()
    if capture.managed:
        return
    while capture.lost_reported < len(capture.lost):
        capture.lost_reported += 1
        _report_lost(capture, capture.lost[capture.lost_reported - 1])
    for given in list(capture.inputs):
        _check_input(capture, given)
    for output in list(capture.outputs):
        _overwritten.pop(output, None)
        _check_output(capture, output, True)
    for output in list(_overwritten):
        storage = output.region.storage()
        if storage is None or any(region.needed and region.storage() is storage for region in capture.regions):
            _report_overwritten(output, f"graph {capture.number}")
    for other in list(_captures.by_number.values()):
        for output in other.outputs if other is not capture and other.pool == capture.pool and other.replays else ():
            tensor = output.tensor()
            if tensor is not None and _shares_memory(capture.number, output):
                output.overwritten = capture, capture.replays + 1, _tensors.version_of(tensor)
                _overwritten[output] = other


def finish() -> None:
    for capture in list(_captures.by_number.values()) if _process.wants & _native.WANT_HAZARDS else ():
        for output in list(capture.outputs):
            _check_output(capture, output, False)
